// Package remote is the remote tier: the bucket, and the segment objects kept
// in it.
//
// A [Bucket] is a driver. It makes one attempt at each request and holds no
// policy. The sub-packages dir, awss3 and minios3 provide one each, so that a
// program links only the SDK it uses, and a program may bring its own.
//
// A [Client] turns a Bucket into something to rely on: it retries, gives up on
// stalled requests, settles conditional writes whose reply was lost, streams
// large uploads in bounded memory, and paces all of its callers in an outage.
//
// Segment objects are written and read through a Client. Each is a zstd stream
// of independent chunks, so that a reader fetches only the chunks it needs,
// through a cache that reads ahead.
package remote
