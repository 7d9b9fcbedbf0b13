// Package simulation tests a cluster of real nodes against seeded faults, in virtual time.
//
// Producers and consumers run throughout, and talk to any node that believes
// itself the leader. Meanwhile nodes are killed, lose power, crash between any two
// operations and are wiped; links to peers, etcd and the bucket are cut or turn
// flaky; partitions are moved; and etcd is lost, with or without the disks. A
// model holds what has been promised, and what excuses a loss.
//
// A seed fixes the settings, the steps and the faults. Go's scheduler still
// orders what happens at one instant, so a replay repeats the seed until it fails.
//
//	go test ./internal/cluster/simulation -seeds 2000   many seeds
//	go test ./internal/cluster/simulation -seed 17      replay one, and print its story
//	go test ./internal/cluster/simulation -mutants      show that it can fail
package simulation
