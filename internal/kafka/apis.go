package kafka

import (
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/group"
)

const (
	produceKey     = 0
	apiVersionsKey = 18
)

// handler answers one request by writing to c.out. The body is valid until it
// calls c.in.done. An error closes the connection, after earlier responses.
type handler func(c *conn, h header, body []byte) error

// api is one kind of request that the server accepts and advertises.
type api struct {
	key      kmsg.Key
	min, max int16
	handle   handler

	beforeLogin   bool
	clusterOnly   bool
	firstFlexible int16
}

func supportedAPIs() []api {
	type coordinator = group.Coordinator
	return []api{
		// librdkafka compresses only if Produce v0 is advertised.
		{key: kmsg.Produce, min: 0, max: 13, handle: (*conn).produce},
		{key: kmsg.Fetch, min: 4, max: 18, handle: (*conn).fetch},
		{key: kmsg.ListOffsets, min: 1, max: 11, handle: decoded((*conn).listOffsets)},
		{key: kmsg.Metadata, min: 0, max: 13, handle: decoded((*conn).metadata)},
		{key: kmsg.OffsetCommit, min: 0, max: 10, handle: coordinated((*coordinator).OffsetCommit)},
		{key: kmsg.OffsetFetch, min: 0, max: 10, handle: coordinated((*coordinator).OffsetFetch)},
		{key: kmsg.FindCoordinator, min: 0, max: 6, handle: decoded((*conn).findCoordinator)},
		{key: kmsg.JoinGroup, min: 0, max: 9, handle: rebalancing((*coordinator).JoinGroup)},
		{key: kmsg.Heartbeat, min: 0, max: 4, handle: coordinated((*coordinator).Heartbeat)},
		{key: kmsg.LeaveGroup, min: 0, max: 5, handle: coordinated((*coordinator).LeaveGroup)},
		{key: kmsg.SyncGroup, min: 0, max: 5, handle: rebalancing((*coordinator).SyncGroup)},
		{key: kmsg.DescribeGroups, min: 0, max: 6, handle: coordinated((*coordinator).DescribeGroups)},
		{key: kmsg.ListGroups, min: 0, max: 5, handle: coordinated((*coordinator).ListGroups)},
		{key: kmsg.SASLHandshake, min: 0, max: 1, handle: decoded((*conn).saslHandshake), beforeLogin: true},
		{key: kmsg.ApiVersions, min: 0, max: 5, handle: decoded((*conn).apiVersions), beforeLogin: true},
		{key: kmsg.CreateTopics, min: 0, max: 7, handle: decoded((*conn).createTopics)},
		{key: kmsg.DeleteTopics, min: 0, max: 6, handle: decoded((*conn).deleteTopics)},
		{key: kmsg.DeleteRecords, min: 0, max: 2, handle: decoded((*conn).deleteRecords)},
		{key: kmsg.InitProducerID, min: 0, max: 5, handle: decoded((*conn).initProducerID)},
		{key: kmsg.OffsetForLeaderEpoch, min: 0, max: 4, handle: decoded((*conn).offsetForLeaderEpoch)},
		{key: kmsg.DescribeConfigs, min: 0, max: 4, handle: decoded((*conn).describeConfigs)},
		{key: kmsg.AlterConfigs, min: 0, max: 2, handle: decoded((*conn).alterConfigs)},
		{key: kmsg.AlterReplicaLogDirs, min: 0, max: 2, handle: decoded((*conn).alterReplicaLogDirs), clusterOnly: true},
		{key: kmsg.DescribeLogDirs, min: 0, max: 5, handle: decoded((*conn).describeLogDirs)},
		{key: kmsg.SASLAuthenticate, min: 0, max: 2, handle: decoded((*conn).saslAuthenticate), beforeLogin: true},
		{key: kmsg.CreatePartitions, min: 0, max: 3, handle: decoded((*conn).createPartitions)},
		{key: kmsg.DeleteGroups, min: 0, max: 3, handle: coordinated((*coordinator).DeleteGroups)},
		{key: kmsg.ElectLeaders, min: 0, max: 2, handle: decoded((*conn).electLeaders), clusterOnly: true},
		{key: kmsg.IncrementalAlterConfigs, min: 0, max: 1, handle: decoded((*conn).incrementalAlterConfigs)},
		{key: kmsg.AlterPartitionAssignments, min: 0, max: 1, handle: decoded((*conn).alterPartitionReassignments), clusterOnly: true},
		{key: kmsg.ListPartitionReassignments, min: 0, max: 0, handle: decoded((*conn).listPartitionReassignments)},
		{key: kmsg.OffsetDelete, min: 0, max: 0, handle: coordinated((*coordinator).OffsetDelete)},
		{key: kmsg.DescribeCluster, min: 0, max: 2, handle: decoded((*conn).describeCluster)},
	}
}

// apisByKey lays the table out for dispatch.
func apisByKey(clustered bool) []api {
	byKey := make([]api, kmsg.MaxKey+1)
	for _, a := range supportedAPIs() {
		if a.clusterOnly && !clustered {
			continue
		}
		a.firstFlexible = math.MaxInt16
		request := a.key.Request()
		for version := a.max; version >= a.min; version-- {
			if request.SetVersion(version); request.IsFlexible() {
				a.firstFlexible = version
			}
		}
		byKey[a.key] = a
	}
	return byKey
}
