// Package simulation tests the real engine against seeded faults, in virtual time.
//
// Each seed drives appends, reads, trims and changes of topics through a file
// system that loses power and a bucket that fails, delays, applies late and
// loses replies. Processes crash between any two operations, disks are wiped or
// come back, and a paused writer contends with its successor. A model holds
// what has been promised so far, and the log is compared with it throughout.
//
//	go test ./internal/engine/simulation -seeds 20000   many seeds
//	go test ./internal/engine/simulation -seed 17 -v    replay one, with its log
package simulation
