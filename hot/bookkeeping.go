package hot

// IsBookkeeping reports whether a file of this name in a log's directory
// describes the log, and so is left out of [Shared.Used].
func IsBookkeeping(name string) bool {
	_, suffix, ofSegment := parseName(name)
	return ofSegment && suffix == snapshotSuffix || name == checkpointName || name == markName || name == metadataName
}
