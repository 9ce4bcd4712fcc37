package objstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

// bucket is a store that speaks S3.
type bucket struct {
	meter
	location
	options   Options
	amazon    bool
	client    *s3.Client
	transport *http.Transport
	patience  patience
	parts     *partPool
	life      context.Context // until Close
	end       context.CancelFunc
}

func (b *bucket) key(key string) *string { return new(b.prefix + key) }

// onKey is do for a request about one object.
func (b *bucket) onKey(verb, key string, count *int64, request func(*attempt) error) error {
	if err := checkKey(key); err != nil {
		return err
	}
	return b.do(verb, key, count, request)
}

func (b *bucket) ReadAt(key string, p []byte, at int64) error {
	if len(p) == 0 { // a range cannot be empty
		return nil
	}
	return b.onKey("reading", key, &b.counts.Gets, func(a *attempt) error {
		span := fmt.Sprintf("%d-%d", at, at+int64(len(p))-1)
		out, err := b.client.GetObject(a, &s3.GetObjectInput{Bucket: &b.bucket, Key: b.key(key), Range: new("bytes=" + span)})
		if err != nil {
			return err
		}
		defer func() { _ = out.Body.Close() }() // only read
		switch sent := aws.ToString(out.ContentRange); {
		case strings.HasPrefix(sent, "bytes "+span+"/"), sent == "" && at == 0 && aws.ToInt64(out.ContentLength) == int64(len(p)):
		case strings.HasPrefix(sent, fmt.Sprintf("bytes %d-", at)):
			return errShort
		default:
			return fmt.Errorf("%w: it answered a request for bytes %s with the range %q: check what serves tiered.s3.endpoint", ErrRefused, span, sent)
		}
		n, err := io.ReadFull(watched{out.Body, a}, p)
		b.add(&b.counts.BytesIn, n)
		p, at, a.advanced = p[n:], at+int64(n), n > 0
		return err
	})
}

// Copy is one request, so it takes objects of up to 5 GiB.
func (b *bucket) Copy(from, to string) error {
	if err := checkKey(from); err != nil {
		return err
	}
	source := url.URL{Path: b.bucket + "/" + b.prefix + from}
	return b.onKey("copying "+from+" to", to, &b.counts.Puts, func(a *attempt) error {
		a.watchdog.Stop() // the store may be silent while it works
		_, err := b.client.CopyObject(a, &s3.CopyObjectInput{
			Bucket: &b.bucket, Key: b.key(to), CopySource: new(strings.ReplaceAll(source.EscapedPath(), "+", "%2B")),
			StorageClass:         types.StorageClass(b.options.StorageClass),
			ServerSideEncryption: types.ServerSideEncryption(b.options.SSE), SSEKMSKeyId: optional(b.options.KMSKey),
		})
		return err
	})
}

// errEndless keeps a store that gives no way on from being asked for ever, and part of a listing from passing for the whole.
var errEndless = errors.New("the store cut a listing short, and did not say where to go on")

func (b *bucket) list(prefix, delimiter string, visit func(*s3.ListObjectsV2Output)) error {
	in := s3.ListObjectsV2Input{Bucket: &b.bucket, Prefix: b.key(prefix), Delimiter: optional(delimiter)}
	for {
		var page *s3.ListObjectsV2Output
		if err := b.do("listing", prefix, &b.counts.Lists, func(a *attempt) (err error) {
			page, err = b.client.ListObjectsV2(a, &in)
			return err
		}); err != nil {
			return err
		}
		if visit(page); !aws.ToBool(page.IsTruncated) {
			return nil
		}
		if next := aws.ToString(page.NextContinuationToken); next == "" || next == aws.ToString(in.ContinuationToken) {
			return errEndless
		}
		in.ContinuationToken = page.NextContinuationToken
	}
}

func (b *bucket) List(prefix string) ([]Entry, error) {
	var entries []Entry
	if err := b.list(prefix, "", func(page *s3.ListObjectsV2Output) {
		for _, o := range page.Contents {
			// Consoles make empty objects that stand for folders.
			if key := strings.TrimPrefix(aws.ToString(o.Key), b.prefix); checkKey(key) == nil {
				entries = append(entries, Entry{key, aws.ToInt64(o.Size)})
			}
		}
	}); err != nil {
		return nil, err
	}
	slices.SortFunc(entries, byKey)
	return entries, nil
}

func (b *bucket) Folders(prefix string) ([]string, error) {
	var names []string
	if err := b.list(prefix, "/", func(page *s3.ListObjectsV2Output) {
		for _, folder := range page.CommonPrefixes {
			names = append(names, strings.TrimSuffix(strings.TrimPrefix(aws.ToString(folder.Prefix), b.prefix+prefix), "/"))
		}
	}); err != nil {
		return nil, err
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// Delete sends a request for each key. They cost nothing, and vendors differ on the request that takes many.
func (b *bucket) Delete(keys ...string) error {
	const together = 32
	for group := range slices.Chunk(keys, together) {
		var running sync.WaitGroup
		errs := make([]error, len(group))
		for i, key := range group {
			running.Go(func() {
				errs[i] = b.onKey("deleting", key, &b.counts.Deletes, func(a *attempt) error {
					_, err := b.client.DeleteObject(a, &s3.DeleteObjectInput{Bucket: &b.bucket, Key: b.key(key)})
					return unlessAbsent(err)
				})
			})
		}
		running.Wait()
		if err := cmp.Or(errs...); err != nil {
			return err
		}
	}
	return nil
}

// unlessAbsent drops the errors with which some stores say that there was nothing to delete or list.
func unlessAbsent(err error) error {
	if slices.Contains([]string{"NoSuchKey", "NoSuchUpload", "NotFound"}, errorCode(err)) {
		return nil
	}
	return err
}

func (b *bucket) Unfinished(prefix string) (found []Pending, err error) {
	in := s3.ListMultipartUploadsInput{Bucket: &b.bucket}
	if b.amazon { // MinIO takes a prefix here for a whole key
		in.Prefix = b.key(prefix)
	}
	for {
		var page *s3.ListMultipartUploadsOutput
		if err := b.do("listing the uploads under", prefix, &b.counts.Lists, func(a *attempt) error {
			page, err = b.client.ListMultipartUploads(a, &in)
			return unlessAbsent(err)
		}); err != nil || page == nil {
			return nil, err
		}
		for _, u := range page.Uploads {
			if key := aws.ToString(u.Key); strings.HasPrefix(key, b.prefix+prefix) {
				found = append(found, Pending{key[len(b.prefix):], aws.ToString(u.UploadId)})
			}
		}
		if !aws.ToBool(page.IsTruncated) {
			slices.SortFunc(found, byKeyAndID)
			return found, nil
		}
		if aws.ToString(page.NextKeyMarker) == aws.ToString(in.KeyMarker) && aws.ToString(page.NextUploadIdMarker) == aws.ToString(in.UploadIdMarker) {
			return nil, errEndless
		}
		in.KeyMarker, in.UploadIdMarker = page.NextKeyMarker, page.NextUploadIdMarker
	}
}

func (b *bucket) Abandon(p Pending) error {
	return b.onKey("abandoning", p.Key, &b.counts.Deletes, func(a *attempt) error {
		_, err := b.client.AbortMultipartUpload(a, &s3.AbortMultipartUploadInput{Bucket: &b.bucket, Key: b.key(p.Key), UploadId: &p.ID})
		return unlessAbsent(err)
	})
}

func (b *bucket) Check() error {
	ctx, cancel := context.WithTimeout(b.life, b.patience.stall)
	defer cancel()
	if _, err := b.client.Options().Credentials.Retrieve(ctx); err != nil && b.life.Err() == nil {
		return fmt.Errorf("%w: there are no credentials: set tiered.s3.access.key and tiered.s3.secret.key, or AWS_ACCESS_KEY_ID and "+
			"AWS_SECRET_ACCESS_KEY, or give the machine a role: %w", ErrRefused, err)
	}
	return probe(b)
}

func (b *bucket) Local() bool { return false }

func (b *bucket) Close() {
	b.end()
	b.transport.CloseIdleConnections()
}
