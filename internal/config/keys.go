package config

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tierlog/tierlog/internal/settings"
)

// A setter parses the text of one value into its field.
type setter func(text string) error

// keys is the table of every key that takes one value. The file and the
// environment both go through it.
func (c *Config) keys() map[string]setter {
	return map[string]setter{
		"stop_timeout":       duration(&c.StopTimeout),
		"auto_create_topics": boolean(&c.AutoCreateTopics),

		"listen.kafka":                 address(&c.Listen.Kafka),
		"listen.http":                  address(&c.Listen.HTTP),
		"listen.advertise":             orEmpty(&c.Listen.Advertise, address),
		"listen.probes":                orEmpty(&c.Listen.Probes, address),
		"listen.pprof":                 orEmpty(&c.Listen.Pprof, address),
		"listen.allow_unauthenticated": boolean(&c.Listen.AllowUnauthenticated),

		"log.level":  level(&c.Log.Level),
		"log.format": oneOf(&c.Log.Format, "text", "json"),

		"remote.url":           c.Remote.Location.Set,
		"remote.endpoint":      orEmpty(&c.Remote.Endpoint, endpoint),
		"remote.region":        anyText(&c.Remote.Region),
		"remote.driver":        oneOf(&c.Remote.Driver, "auto", "aws", "minio"),
		"remote.max_lag":       duration(&c.Remote.MaxLag),
		"remote.linger":        duration(&c.Remote.Linger),
		"remote.lease":         duration(&c.Remote.Lease),
		"remote.slots":         number(&c.Remote.Slots, 0),
		"remote.kms_key":       anyText(&c.Remote.KMSKey),
		"remote.storage_class": storageClass(&c.Remote.StorageClass),
		"remote.fencing":       boolean(&c.Remote.Fencing),
		"remote.delete_after":  duration(&c.Remote.DeleteAfter),
		"remote.read_only":     boolean(&c.Remote.ReadOnly),

		"limits.memory":               orAuto(&c.Limits.Memory, settings.MinMemoryBytes),
		"limits.disk":                 orAuto(&c.Limits.Disk, 1<<20),
		"limits.cache":                orAuto(&c.Limits.Cache, 1<<20),
		"limits.in_flight_bytes":      orAuto(&c.Limits.InFlightBytes, 1<<10),
		"limits.request_bytes":        size(&c.Limits.RequestBytes, 1<<10),
		"limits.http_body_bytes":      size(&c.Limits.HTTPBodyBytes, 1<<10),
		"limits.background_bandwidth": size(&c.Limits.BackgroundBandwidth, 1<<10),
		"limits.connections":          number(&c.Limits.Connections, 1),
		"limits.idle_timeout":         duration(&c.Limits.IdleTimeout),

		"retention.check_interval": duration(&c.Retention.CheckInterval),
		"retention.group_offsets":  duration(&c.Retention.GroupOffsets),

		"tls.cert_file":           anyText(&c.TLS.Cert),
		"tls.key_file":            anyText(&c.TLS.Key),
		"tls.client_ca_file":      anyText(&c.TLS.ClientCA),
		"tls.require_client_cert": boolean(&c.TLS.RequireClientCert),

		"cluster.node_id":            nodeID(&c.Cluster.NodeID),
		"cluster.prefix":             etcdPrefix(&c.Cluster.Prefix),
		"cluster.rack":               anyText(&c.Cluster.Rack),
		"cluster.listen":             address(&c.Cluster.Listen),
		"cluster.advertise":          orEmpty(&c.Cluster.Advertise, address),
		"cluster.session":            duration(&c.Cluster.Session),
		"cluster.rebalance":          orNever(&c.Cluster.Rebalance),
		"cluster.tls.cert_file":      anyText(&c.Cluster.TLS.Cert),
		"cluster.tls.key_file":       anyText(&c.Cluster.TLS.Key),
		"cluster.tls.ca_file":        anyText(&c.Cluster.TLS.CA),
		"cluster.etcd_user":          anyText(&c.Cluster.EtcdUser),
		"cluster.etcd_password_file": anyText(&c.Cluster.EtcdPasswordFile),
		"cluster.etcd_password_env":  anyText(&c.Cluster.EtcdPasswordEnv),
		"cluster.etcd_tls.cert_file": anyText(&c.Cluster.EtcdTLS.Cert),
		"cluster.etcd_tls.key_file":  anyText(&c.Cluster.EtcdTLS.Key),
		"cluster.etcd_tls.ca_file":   anyText(&c.Cluster.EtcdTLS.CA),
	}
}

// lists is the table of the keys that take several values.
func (c *Config) lists() map[string]*[]string {
	return map[string]*[]string{"data_dirs": &c.DataDirs, "cluster.etcd": &c.Cluster.Etcd}
}

func anyText(field *string) setter {
	return func(text string) error {
		*field = text
		return nil
	}
}

func orEmpty(field *string, set func(*string) setter) setter {
	return func(text string) error {
		if *field = ""; text == "" {
			return nil
		}
		return set(field)(text)
	}
}

func oneOf(field *string, options ...string) setter {
	return func(text string) error {
		if *field = strings.ToLower(text); !slices.Contains(options, *field) {
			return fmt.Errorf("%q is not one of %s", text, strings.Join(options, ", "))
		}
		return nil
	}
}

func boolean(field *bool) setter {
	return func(text string) error {
		switch strings.ToLower(text) {
		case "true", "yes", "on", "1":
			*field = true
		case "false", "no", "off", "0":
			*field = false
		default:
			return fmt.Errorf("%q is neither true nor false", text)
		}
		return nil
	}
}

func number(field *int, least int) setter {
	return func(text string) (err error) {
		if *field, err = strconv.Atoi(text); err != nil || *field < least {
			return fmt.Errorf("%q is not a whole number from %d up", text, least)
		}
		return nil
	}
}

func duration(field *time.Duration) setter {
	return func(text string) (err error) {
		if *field, err = settings.ParseDuration(text); err == nil && *field < time.Millisecond {
			return errors.New("it must be at least 1ms")
		}
		return err
	}
}

func orNever(field *time.Duration) setter {
	return func(text string) error {
		if *field = 0; text == "0" || text == "0s" || strings.EqualFold(text, "never") {
			return nil
		}
		return duration(field)(text)
	}
}

func size(field *int64, least int64) setter {
	return func(text string) (err error) {
		if *field, err = settings.ParseSize(text); err == nil && *field < least {
			return fmt.Errorf("%d bytes is below the minimum of %s", *field, settings.FormatSize(least))
		}
		return err
	}
}

func orAuto(field *int64, least int64) setter {
	return func(text string) error {
		if *field = Auto; strings.EqualFold(text, "auto") {
			return nil
		}
		return size(field, least)(text)
	}
}

func level(field *slog.Level) setter {
	return func(text string) error {
		if field.UnmarshalText([]byte(text)) != nil {
			return fmt.Errorf("%q is not one of debug, info, warn, error", text)
		}
		return nil
	}
}

func address(field *string) setter {
	return func(text string) error {
		_, port, err := net.SplitHostPort(text)
		if err == nil {
			_, err = strconv.ParseUint(port, 10, 16)
		}
		if err != nil {
			return fmt.Errorf("%q is not an address like 127.0.0.1:9092", text)
		}
		*field = text
		return nil
	}
}

func storageClass(field *string) setter {
	return func(text string) error {
		if *field = strings.ToUpper(text); *field == "GLACIER" || *field == "DEEP_ARCHIVE" {
			return fmt.Errorf("%s objects cannot be read without a restore; GLACIER_IR can", *field)
		}
		return nil
	}
}
