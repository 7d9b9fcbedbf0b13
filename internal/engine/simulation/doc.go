// Package simulation tests the real engine against seeded faults, in virtual time.
//
// Each seed drives appends, reads, trims and changes of topics through a file
// system that loses power and a bucket that fails, delays, applies late and
// loses replies. Processes crash between any two operations, disks are wiped or
// come back, and a paused writer contends with its successor. A model holds
// what has been promised so far, and the log is compared with it throughout.
//
// A seed fixes the settings, the steps and the faults. Go's scheduler still
// orders what happens at one instant, so a replay repeats the seed until it fails.
//
//	go test ./internal/engine/simulation -seeds 20000   many seeds
//	go test ./internal/engine/simulation -seed 17       replay one, and print its story
package simulation
