// Package tiering joins the hot tier and the bucket into one log.
//
// A [Log] is one partition. It routes each read by offset: to the local disk at
// and above the local start, and through the manifest below it. A [Manager]
// does the work that a node's logs share. It uploads rolled segments, ships
// what is not yet in a segment object as the tail, restores partitions from the
// bucket, evicts, applies retention and collects garbage.
//
// The offsets of a log, in rising order:
//
//	Start ≤ LocalStart ≤ Tiered ≤ Shipped ≤ End
//	|--- bucket only ---|- both -|- tail -|- local only -|
//
// In a cluster a Log lasts for one leader epoch, in which it leads, follows or
// stands for a partition that is elsewhere. Only a leader writes to the bucket.
//
// Programs that embed tierlog use the root package, which sets these up.
package tiering
