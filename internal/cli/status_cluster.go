package cli

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/tierlog/tierlog/internal/api"
)

func summarizeCluster(w io.Writer, c api.Cluster) {
	etcd := "answers"
	if c.EtcdError != "" {
		etcd = "FAILS: " + c.EtcdError
	}
	replicas := "all in sync"
	if c.Census != (api.Census{}) {
		replicas = fmt.Sprintf("%s UNDER-REPLICATED, %d of them below min.insync.replicas; %d without a leader",
			plural(c.UnderReplicated, "partition"), c.UnderMinInSync, c.Leaderless)
	}
	fmt.Fprintf(w, "cluster\t%s, controller %s, etcd %s\n", plural(len(c.Members), "member"), formatNode(c.Controller), etcd)
	fmt.Fprintf(w, "replicas\t%s\n", replicas)
}

func describeMembers(w io.Writer, members []api.Member) {
	fmt.Fprintln(w, "NODE\tKAFKA\tRACK\tLEADS\tVERSION\tDISK\tUPLOAD LAG")
	for _, m := range members {
		rack, vitals := "-", "\t\t"
		var notes []string
		if m.Rack != "" {
			rack = printable(m.Rack)
		}
		if m.Leaving {
			notes = append(notes, "stopping")
		}
		if v := m.Vitals; v == nil {
			notes = append(notes, m.Error)
		} else {
			vitals = fmt.Sprintf("%s\t%s of %s\t%s", v.Version, formatBytes(v.Disk.Bytes), formatBytes(v.Disk.Limit), formatMillis(v.UploadLagMs))
			if v.BucketError != "" {
				notes = append(notes, "the bucket FAILS: "+v.BucketError)
			}
			if v.EtcdError != "" {
				notes = append(notes, "etcd FAILS: "+v.EtcdError)
			}
		}
		fmt.Fprintf(w, "%d\t%s\t%s\t%d\t%s\t%s\n", m.Node, m.Kafka, rack, m.Leaders, vitals, strings.Join(notes, "; "))
	}
}

// formatReplication fills the columns LEADER, EPOCH, REPLICAS and IN SYNC.
func formatReplication(r api.Replication) string {
	inSync := formatNodes(r.InSync)
	if r.UnderReplicated {
		inSync += " (!)"
	}
	return fmt.Sprintf("%s\t%d\t%s\t%s", formatNode(r.Leader), r.Epoch, formatNodes(r.Replicas), inSync)
}

func formatNode(node int32) string {
	if node == api.NoNode {
		return "none"
	}
	return strconv.Itoa(int(node))
}

func formatNodes(nodes []int32) string {
	if len(nodes) == 0 {
		return "-"
	}
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = formatNode(node)
	}
	return strings.Join(names, ",")
}
