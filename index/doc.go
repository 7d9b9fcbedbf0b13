// Package index finds records in a segment without reading all of it.
//
// [Files] keeps the sparse offset and time indexes of a segment on local disk,
// in Kafka's .index and .timeindex formats. Those formats have no checksum, so
// the owner stores a [State] beside them and no entry is used before it has
// been checked against it. Entries are written in small steps and read through
// a bounded set of read-only mappings, so a full disk never faults a mapping.
//
// For segment objects, [Builder] makes the same indexes in memory. [KeyFilters]
// makes the Bloom filters by which [ChunksWithKey] tells where a key may be.
package index
