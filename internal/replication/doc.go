// Package replication holds the rules by which a partition's replicas agree. It
// does no I/O and reads no clock: state goes in, and the next state comes out.
//
// An [Assignment] says where a partition lives and who leads it. It is kept in
// etcd, and changed only by a write that is conditional on the version that
// the change was worked out from. A [Controller] changes it as nodes come and
// go, and the partition's [Leader] as followers keep up or fall behind. So two
// of either can run at once, and a stale one does no harm.
//
// Everything rests on one invariant: each replica in InSync or Eligible holds
// every committed record, for as long as it keeps its disk.
package replication
