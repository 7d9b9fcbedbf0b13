{{/* A StatefulSet's name may have 52 characters. */}}
{{- define "tierlog.name" -}}
{{- ternary .Release.Name (printf "%s-tierlog" .Release.Name) (contains "tierlog" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "tierlog.labels" -}}
app.kubernetes.io/name: tierlog
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The Secrets that are mounted, each at /etc/tierlog-KEY. */}}
{{- define "tierlog.mounts" -}}
{{- with .Values.tlsSecret }}
tls: {{ quote . }}
{{- end }}
{{- if .Values.cluster.etcd }}
  {{- range $key, $value := dict "peer-tls" "tlsSecret" "etcd-ca" "etcdCASecret" "etcd-tls" "etcdTLSSecret" }}
    {{- with get $.Values.cluster $value }}
{{ $key }}: {{ quote . }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The section "cluster" of the configuration. What differs between nodes is in their variables. */}}
{{- define "tierlog.cluster" -}}
prefix: {{ printf "%s.%s" .Release.Namespace (include "tierlog.name" .) | quote }}
{{- if .Values.cluster.tlsSecret }}
tls: {cert_file: /etc/tierlog-peer-tls/tls.crt, key_file: /etc/tierlog-peer-tls/tls.key, ca_file: /etc/tierlog-peer-tls/ca.crt}
{{- end }}
{{- if .Values.cluster.etcdSecret }}
etcd_password_env: ETCD_PASSWORD
{{- end }}
etcd_tls:
  {{- if .Values.cluster.etcdCASecret }}
  ca_file: /etc/tierlog-etcd-ca/ca.crt
  {{- end }}
  {{- if .Values.cluster.etcdTLSSecret }}
  cert_file: /etc/tierlog-etcd-tls/tls.crt
  key_file: /etc/tierlog-etcd-tls/tls.key
  {{- end }}
{{- end }}

{{- define "tierlog.env" -}}
{{- with .Values.adminSecret }}
- name: ADMIN_PASSWORD
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: password}
{{- end }}
{{- if .Values.cluster.etcd }}
{{- $host := printf "$(POD_NAME).%s-nodes.%s.svc" (include "tierlog.name" .) .Release.Namespace }}
- name: POD_NAME
  valueFrom:
    fieldRef: {fieldPath: metadata.name}
- name: TIERLOG_CLUSTER_NODE_ID
  valueFrom:
    fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
- name: TIERLOG_CLUSTER_RACK
  valueFrom:
    fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}
- name: TIERLOG_CLUSTER_ADVERTISE
  value: {{ printf "%s:9093" $host | quote }}
- name: TIERLOG_LISTEN_ADVERTISE
  value: {{ .Values.cluster.advertise | default (printf "%s:9092" $host) | quote }}
{{- with .Values.cluster.etcdSecret }}
- name: TIERLOG_CLUSTER_ETCD_USER
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: username}
- name: ETCD_PASSWORD
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: password}
{{- end }}
{{- end }}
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
{{- if .Values.cluster.etcd }}
  {{- $_ := set $config "cluster" (include "tierlog.cluster" . | fromYaml) }}
{{- end }}
{{- $config = mergeOverwrite $config (deepCopy .Values.config) (dict
      "data_dirs" (list "/var/lib/tierlog/hot")
      "listen" (dict "kafka" "0.0.0.0:9092" "http" "0.0.0.0:8092" "probes" "0.0.0.0:8093")
      "stop_timeout" (printf "%ds" (int .Values.stopTimeoutSeconds))) }}
{{- if .Values.cluster.etcd }}
  {{- $_ := mergeOverwrite $config.cluster (dict "etcd" .Values.cluster.etcd "listen" "0.0.0.0:9093") }}
{{- end }}

{{- if and .Values.cluster.etcd (dig "listen" "advertise" "" .Values.config) }}
  {{- fail "config.listen.advertise would be the same on every node; set cluster.advertise" }}
{{- end }}
{{- if and .Values.config.cluster (not .Values.cluster.etcd) }}
  {{- fail "set cluster.etcd; config.cluster alone makes no cluster" }}
{{- end }}
{{- if not (hasPrefix "s3://" (dig "remote" "url" "" $config)) }}
  {{- fail "set config.remote.url to s3://bucket/prefix" }}
{{- end }}
{{- if not (or $config.users (dig "tls" "require_client_cert" false $config) $config.listen.allow_unauthenticated) }}
  {{- fail "set adminSecret, config.users, config.tls.require_client_cert or config.listen.allow_unauthenticated" }}
{{- end }}
{{- toYaml $config }}
{{- end }}
