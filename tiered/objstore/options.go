package objstore

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"
)

// Options says where a store is and how to reach it. Errors name the fields by the broker's settings.
type Options struct {
	// URL is s3://bucket/prefix or file:///directory. A directory takes none of the other fields.
	URL string
	// Endpoint is the http or https address of a store that is not Amazon's.
	Endpoint, Region string
	// PathStyle puts the bucket in the path, and not in the host name.
	PathStyle bool
	// CAFile holds PEM certificates to trust in place of the system's.
	CAFile string
	// SSE is AES256, aws:kms or aws:kms:dsse. It and StorageClass are the bucket's own when empty.
	StorageClass, SSE, KMSKey string
	// Checksum is what the store checks uploads by: crc32c, or md5, which costs far more CPU but which every store knows.
	// When empty it is crc32c for Amazon, and md5 with an Endpoint.
	Checksum string
	// With no AccessKey, credentials come from the SDK's usual chain.
	AccessKey, SecretKey, SessionToken string
	// Memory bounds the part buffers of all uploads together: each open upload holds one of 8 MiB, and one more for each
	// part in flight. There are at least two. 0 is 64 MiB.
	Memory int64
}

// location is a URL taken apart: a directory, or a bucket and a prefix that is empty or ends in a slash.
type location struct{ dir, bucket, prefix string }

// Validate returns what is wrong with the options, without asking the store.
func (o Options) Validate() error {
	_, err := o.locate()
	return err
}

func (o Options) locate() (location, error) {
	const forms = "write s3://bucket/prefix or file:///directory"
	u, ok := plainURL(o.URL)
	switch {
	case !ok:
		return location{}, errors.New("tiered.url is not a URL, or has a user, a query or a fragment: " + forms)
	case u.Scheme == "file" && u.Host == "" && path.IsAbs(u.Path):
		if o != (Options{URL: o.URL, Memory: o.Memory}) {
			return location{}, errors.New("tiered.url names a directory, for which the tiered.s3 settings have no meaning: remove them")
		}
		return location{dir: path.Clean(u.Path)}, nil
	case u.Scheme != "s3" || u.Host == "":
		return location{}, fmt.Errorf("tiered.url is %q: %s", o.URL, forms)
	case u.Port() != "":
		return location{}, fmt.Errorf("tiered.url is %q, with a server in place of the bucket: %s, and put the server in tiered.s3.endpoint", o.URL, forms)
	}
	at := location{bucket: u.Host}
	if prefix := strings.Trim(u.Path, "/"); prefix != "" {
		if checkKey(prefix) != nil {
			return location{}, fmt.Errorf("tiered.url is %q: remove the empty, . or .. part of its prefix", o.URL)
		}
		at.prefix = prefix + "/"
	}
	return at, o.validateS3()
}

// plainURL refuses the parts of a URL that can hold a secret, so that messages may quote what it lets through.
func plainURL(text string) (*url.URL, bool) {
	u, err := url.Parse(text)
	return u, err == nil && u.User == nil && !strings.ContainsAny(text, "?#") && !strings.Contains(u.Opaque, "@")
}

func (o Options) validateS3() error {
	endpoint, plain := plainURL(o.Endpoint)
	switch {
	case o.Endpoint != "" && (!plain || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https"):
		return errors.New("tiered.s3.endpoint must be https://host[:port] or http://host[:port], with no user or query")
	case slices.Contains([]string{"GLACIER", "DEEP_ARCHIVE"}, strings.ToUpper(o.StorageClass)):
		return fmt.Errorf("tiered.s3.storage.class is %s, whose objects cannot be read at once: use STANDARD, STANDARD_IA, INTELLIGENT_TIERING or GLACIER_IR", o.StorageClass)
	case !slices.Contains([]string{"", "AES256", "aws:kms", "aws:kms:dsse"}, o.SSE):
		return fmt.Errorf("tiered.s3.sse is %q: use AES256, aws:kms or aws:kms:dsse, or leave it to the bucket", o.SSE)
	case !slices.Contains([]string{"", "crc32c", "md5"}, o.Checksum):
		return fmt.Errorf("tiered.s3.checksum is %q: use crc32c or md5", o.Checksum)
	case o.KMSKey != "" && !strings.HasPrefix(o.SSE, "aws:kms"):
		return errors.New("tiered.s3.sse.kms.key.id is set, but would not be used: add tiered.s3.sse=aws:kms")
	case (o.AccessKey == "") != (o.SecretKey == "") || o.SessionToken != "" && o.AccessKey == "":
		return errors.New("set both tiered.s3.access.key and tiered.s3.secret.key, or no credentials to use those of the environment")
	}
	return nil
}

// checkKey allows the keys that mean the same in a bucket and in a directory.
func checkKey(key string) error {
	for name := range strings.SplitSeq(key, "/") {
		if name == "" || name == "." || name == ".." {
			return fmt.Errorf("%w: the key %q has an empty, . or .. part", ErrRefused, key)
		}
	}
	return nil
}
