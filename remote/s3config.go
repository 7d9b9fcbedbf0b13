package remote

// S3Config says where an S3 driver finds its bucket. Only Bucket is required.
type S3Config struct {
	// Endpoint is the store's URL, such as http://127.0.0.1:9000. Empty means AWS.
	Endpoint string
	// Region defaults to the one in the AWS environment, and then to us-east-1.
	Region string
	// Bucket must exist already.
	Bucket string
	// Prefix is the folder of the bucket that holds all keys.
	Prefix string

	// KMSKey turns on SSE-KMS with this key for every object.
	KMSKey string
	// StorageClass applies to segment objects. It must be one that can be read
	// without a restore.
	StorageClass string

	// Without an AccessKey, credentials come from the standard AWS variables,
	// files and roles.
	AccessKey, SecretKey, SessionToken string
}
