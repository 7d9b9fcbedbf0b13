package config

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"path/filepath"
	"strings"
)

// Location is a parsed remote.url: a directory, or else a bucket and a prefix.
type Location struct {
	Dir            string
	Bucket, Prefix string
}

// Set parses a directory's path, or s3://bucket/prefix.
func (l *Location) Set(text string) error {
	scheme, rest, isURL := strings.Cut(text, "://")
	bucket, prefix, _ := strings.Cut(rest, "/")
	switch scheme = strings.ToLower(scheme); {
	case !isURL && text != "" && !strings.HasPrefix(scheme, "s3:"):
		*l = Location{Dir: text}
	case scheme == "file" && strings.HasPrefix(rest, "/"):
		*l = Location{Dir: rest}
	case scheme != "s3" || bucket == "" || strings.ContainsAny(bucket, ":@"):
		// The text is not quoted, since it may hold credentials.
		return errors.New("it must be a directory or s3://bucket/prefix; a store's address goes in the endpoint, and credentials in the AWS variables")
	default:
		*l = Location{Bucket: bucket, Prefix: strings.Trim(prefix, "/")}
	}
	return nil
}

func (l Location) String() string {
	if l.Bucket == "" {
		return l.Dir
	}
	return "s3://" + path.Join(l.Bucket, l.Prefix)
}

// Sub returns the location of a folder inside l.
func (l Location) Sub(name string) Location {
	if l.Bucket == "" {
		return Location{Dir: filepath.Join(l.Dir, name)}
	}
	return Location{Bucket: l.Bucket, Prefix: path.Join(l.Prefix, name)}
}

func endpoint(field *string) setter {
	return func(text string) error {
		u, err := url.Parse(text)
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil {
			return errors.New("it must be a URL like http://127.0.0.1:9000, without credentials")
		}
		if strings.Trim(u.Path, "/") != "" {
			return fmt.Errorf("it must not have the path %q; the bucket and prefix go in remote.url", u.Path)
		}
		*field = u.Scheme + "://" + u.Host
		return nil
	}
}
