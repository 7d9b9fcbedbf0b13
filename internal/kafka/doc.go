// Package kafka serves an engine over Kafka's wire protocol, as one broker of a
// cluster. A single node is broker 0 of a cluster of one. Replicas do not use
// this protocol, so whoever fetches here is a consumer.
//
// Each connection has one goroutine, which reads as many requests as one
// system call gives it, handles them in order, and answers them with one
// write. Only when a produce response has to wait for an fsync or the bucket
// does a second goroutine take over the sending, so that later requests are
// appended meanwhile. A connection that waits for its client holds no buffer.
//
// The table in apis.go drives both dispatch and ApiVersions, and each request
// has a file of its own. Produce and Fetch are decoded and encoded here,
// without allocating or copying large record ranges; kmsg does the rest.
// Requests about consumer groups go to package group.
package kafka
