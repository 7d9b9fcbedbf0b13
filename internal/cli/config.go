package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/buckets"
	"github.com/tierlog/tierlog/internal/config"
)

func addConfigFlag(cmd *cobra.Command, file *string) {
	cmd.Flags().StringVarP(file, "config", "c", "", "YAML file with the configuration")
	cobra.CheckErr(cmd.MarkFlagFilename("config", "yaml", "yml"))
}

// loadConfig reads a file, if one is named, and then the environment.
func (a *app) loadConfig(file string) (config.Config, error) {
	c, err := config.Load(file, a.Environ)
	if err != nil {
		return c, usagef("%s", strings.ReplaceAll(err.Error(), "\n", "\ntierlog: "))
	}
	return c, nil
}

type checkedConfig struct {
	DataDirs    []string        `json:"data_dirs"`
	Bucket      string          `json:"bucket"`
	Driver      string          `json:"driver"`
	Kafka       string          `json:"kafka"`
	HTTP        string          `json:"http"`
	MemoryBytes int64           `json:"memory_bytes"`
	TLS         bool            `json:"tls"`
	Users       int             `json:"users"`
	Topics      int             `json:"topics"`
	Cluster     *checkedCluster `json:"cluster,omitempty"`
	Warnings    []string        `json:"warnings,omitempty"`
}

type checkedCluster struct {
	NodeID  int32    `json:"node_id"`
	Peer    string   `json:"peer"`
	PeerTLS bool     `json:"peer_tls"`
	Etcd    []string `json:"etcd"`
	Prefix  string   `json:"prefix"`
}

func (a *app) configCommand() *cobra.Command {
	var file string
	check := &cobra.Command{
		Use:   "check",
		Short: "Check a configuration without starting anything",
		Long: `Check a file and the TIERLOG_ variables as "serve" would, and name the line and
key of each mistake. It reads passwords and certificates, and contacts nothing.`,
		Example: "  tierlog config check --config config.yaml",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			c, err := a.loadConfig(file)
			if err != nil {
				return err
			}
			r := checkedConfig{
				DataDirs: c.DataDirs, Bucket: c.Remote.Location.String(), Driver: buckets.Driver(c.Remote),
				Kafka: c.Listen.Kafka, HTTP: c.Listen.HTTP, MemoryBytes: c.Limits.Memory,
				TLS: c.TLS.Cert != "", Users: len(c.Users), Topics: len(c.Topics), Warnings: c.Warnings,
			}
			if n := c.Cluster; n.Enabled() {
				r.Cluster = &checkedCluster{NodeID: n.NodeID, Peer: cmp.Or(n.Advertise, n.Listen), PeerTLS: n.TLS.Cert != "", Etcd: n.Etcd, Prefix: n.Prefix}
			}
			return show(a, r, func(w io.Writer) {
				fmt.Fprintf(w, "%s is valid\n", cmp.Or(file, "the configuration"))
				fmt.Fprintf(w, "data\t%s\nbucket\t%s (%s)\n", strings.Join(r.DataDirs, ", "), r.Bucket, r.Driver)
				fmt.Fprintf(w, "kafka\t%s\nhttp\t%s\nmemory\t%s\n", r.Kafka, r.HTTP, formatBytes(r.MemoryBytes))
				fmt.Fprintf(w, "tls\t%t\nusers\t%d\ntopics\t%d\n", r.TLS, r.Users, r.Topics)
				if n := r.Cluster; n != nil {
					fmt.Fprintf(w, "node\t%d at %s\npeer tls\t%t\n", n.NodeID, n.Peer, n.PeerTLS)
					fmt.Fprintf(w, "etcd\t%s, under %s/\n", strings.Join(n.Etcd, ", "), n.Prefix)
				}
				for _, warning := range r.Warnings {
					fmt.Fprintf(w, "warning\t%s\n", warning)
				}
			})
		},
	}
	addConfigFlag(check, &file)
	return parent("config", "Work with configuration files", a.printsJSON(check))
}
