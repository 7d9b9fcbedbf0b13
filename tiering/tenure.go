package tiering

import "github.com/tierlog/tierlog/hot"

// WrittenIn reports whether a directory has served in a tenure. If that is the
// store's present one, its records beyond the bucket's end belong to the log.
func WrittenIn(local *hot.Log, tenure int32) bool {
	return max(local.Tenure(), -local.Tenure()) == int64(tenure)+1
}

// MarkBehind keeps a directory from serving until it has been compared with the bucket.
func MarkBehind(local *hot.Log) error {
	return local.SetTenure(min(local.Tenure(), -local.Tenure()))
}
