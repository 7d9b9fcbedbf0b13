package replication

// Role is what a node is to a partition, as of the start of a leader epoch.
type Role struct {
	Self Replica
	Assignment
}
