// Package goapi holds the test that keeps the Go API compatible.
//
// The file api.txt lists what the packages outside internal/ export, one fact a
// line. The lines are so chosen that a compatible change only adds some. The test
// fails if one is no longer true, or if one is missing, which "make api" mends.
package goapi
