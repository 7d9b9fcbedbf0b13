{{/* A StatefulSet's name may have 52 characters. */}}
{{- define "tierlog.name" -}}
{{- ternary .Release.Name (printf "%s-tierlog" .Release.Name) (contains "tierlog" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "tierlog.labels" -}}
app.kubernetes.io/name: tierlog
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The configuration file: the chart's defaults, then .Values.config, then what the pod fixes. */}}
{{- define "tierlog.config" -}}
{{- $config := dict
      "listen" (dict "advertise" (printf "%s.%s.svc:9092" (include "tierlog.name" .) .Release.Namespace))
      "limits" (dict "disk" (printf "%dMiB" (div (mul .Values.volume.sizeGi 1024 4) 5))) }}
{{- if .Values.adminSecret }}
  {{- $all := dict "admin" (list "*") }}
  {{- $_ := set $config "users" (dict "admin" (dict "password_env" "ADMIN_PASSWORD" "topics" $all "groups" $all)) }}
{{- end }}
{{- if .Values.tlsSecret }}
  {{- $_ := set $config "tls" (dict "cert_file" "/etc/tierlog-tls/tls.crt" "key_file" "/etc/tierlog-tls/tls.key") }}
{{- end }}
{{- $config = mergeOverwrite $config (deepCopy .Values.config) (dict
      "data_dirs" (list "/var/lib/tierlog/hot")
      "listen" (dict "kafka" "0.0.0.0:9092" "http" "0.0.0.0:8092" "probes" "0.0.0.0:8093")
      "stop_timeout" (printf "%ds" (int .Values.stopTimeoutSeconds))) }}

{{- if not (hasPrefix "s3://" (dig "remote" "url" "" $config)) }}
  {{- fail "set config.remote.url to s3://bucket/prefix" }}
{{- end }}
{{- if not (or $config.users (dig "tls" "require_client_cert" false $config) $config.listen.allow_unauthenticated) }}
  {{- fail "set adminSecret, config.users, config.tls.require_client_cert or config.listen.allow_unauthenticated" }}
{{- end }}
{{- toYaml $config }}
{{- end }}
