// Package retention decides what a partition may forget, and compacts and
// merges its segment objects.
//
// [LogStart] and [Evictable] take settings, state and the time, and return an
// offset for the caller to act on. Ages go by when records were appended, never
// by the timestamps they carry, so no producer can block or hasten retention.
//
// A [Compactor] rewrites segment objects. Its choices are pure functions too
// (plan.go, merge.go). A compaction first finds the superseded records by
// comparing keys, on scratch disk if need be (survey.go, finder.go, spill.go,
// table.go), then rewrites objects oldest first, committing each before it begins
// the next (compact.go). Every commit leaves a valid log, so a crash costs only work.
package retention
