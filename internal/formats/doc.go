// Package formats holds the tests that keep the stored formats compatible.
//
// testdata has the bucket and a data directory of a single node and of a
// cluster, as the first release wrote them. Every later release must open them
// whole, and they are never written again. A release that changes a format adds
// a folder of its own:
//
//	go test ./internal/formats -run TestWrite -write testdata/NAME
package formats
