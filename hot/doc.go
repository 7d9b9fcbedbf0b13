// Package hot keeps one partition on local disk, as Kafka-format segments.
//
// A [Log] appends with one write, shares fsyncs between callers, and hands
// readers file ranges that can go to a socket as they are. Beside the segments
// it keeps a checkpoint, which describes a durable prefix of the log, and a
// mark, which follows each fsync. Recovery reads only what follows the
// checkpoint, and the mark tells a torn write from corruption there. Bytes from
// an earlier run are verified the first time that their segment is read.
// docs/formats/hot.md describes the files.
//
// An idle log has no goroutine, no running timer and no descriptor of its own.
package hot
