// Package manifest records what the bucket holds and who may change it: the
// manifest of each partition, the topic catalog, and the ownership of nodes. A
// disk's [Journal] ties it to those.
//
// Every mutable object is a checksummed JSON document that is replaced with a
// conditional write and carries its writer's epoch. A writer that finds a
// higher epoch stops for good, with [ErrSuperseded]; no clock takes part in that.
// A cluster's catalog is the exception: any node may replace it ([OpenClusterStore]).
//
// A partition's manifest lists its segment objects in offset order. [Claim]
// makes the caller its writer and [Load] reads it. Readers work from a [View],
// an immutable snapshot that takes no lock. Older entries move to immutable
// pages, so a commit stays small however long the log is.
//
// Objects come and go in a fixed order: upload, then commit; and list for
// deletion, commit, wait out the grace period, then delete. A key that has
// been listed for deletion is never referenced again.
package manifest
