package s3wire

import "errors"

// ErrNoResult is the error of a 200 that lacks what the request is answered with.
// The SDKs take a gateway's page, or a reply that was cut short, for a success.
var ErrNoResult = errors.New("the reply has the status 200 but no result")
