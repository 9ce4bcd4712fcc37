package objstore

import (
	"bytes"
	"cmp"
	"crypto/md5"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

// maxParts is S3's limit.
const maxParts = 10000

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (b *bucket) usesCRC() bool {
	return b.options.Checksum == "crc32c" || b.options.Checksum == "" && b.amazon
}

// checksums returns the value of one of the two headers by which the store refuses a body that was damaged on its way.
func (b *bucket) checksums(data []byte) (contentMD5, crc32c *string) {
	if b.usesCRC() {
		return nil, new(base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, crc32.Checksum(data, castagnoli))))
	}
	sum := md5.Sum(data)
	return new(base64.StdEncoding.EncodeToString(sum[:])), nil
}

// send does a request with a body. The SDK cuts the transport off from the body before it returns, so data may be reused.
func (b *bucket) send(key string, data []byte, request func(*attempt, io.Reader) error) error {
	return b.onKey("writing", key, &b.counts.Puts, func(a *attempt) error {
		body := bytes.NewReader(data)
		err := request(a, struct {
			io.Reader
			io.Seeker
		}{watched{body, a}, body})
		b.add(&b.counts.BytesOut, len(data)-body.Len())
		return err
	})
}

func (b *bucket) Put(key string, data []byte) error {
	contentMD5, crc := b.checksums(data)
	return b.send(key, data, func(a *attempt, body io.Reader) error {
		_, err := b.client.PutObject(a, &s3.PutObjectInput{
			Bucket: &b.bucket, Key: b.key(key), Body: body, ContentMD5: contentMD5, ChecksumCRC32C: crc,
			StorageClass:         types.StorageClass(b.options.StorageClass),
			ServerSideEncryption: types.ServerSideEncryption(b.options.SSE), SSEKMSKeyId: optional(b.options.KMSKey),
		}, unsignedPayload)
		return err
	})
}

func (b *bucket) Create(key string) Upload { return &bucketUpload{store: b, name: Pending{Key: key}} }

// bucketUpload fills one buffer at a time, and holds none while it waits for the next.
type bucketUpload struct {
	store   *bucket
	name    Pending // with no ID unless a multipart upload is open
	filling *part
	size    int64
	sending sync.WaitGroup

	mu    sync.Mutex
	parts []types.CompletedPart
	err   error // the first failure, or errEnded
}

// note keeps err if it is the first, and returns the first.
func (u *bucketUpload) note(err error) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.err = cmp.Or(u.err, err)
	return u.err
}

func (u *bucketUpload) Write(p []byte) (int, error) {
	written := 0
	for u.note(nil) == nil && written < len(p) {
		if err := u.note(u.makeRoom()); err != nil {
			u.release()
			break
		}
		data := u.filling.data
		n := copy(data[len(data):cap(data)], p[written:])
		u.filling.data, u.size, written = data[:len(data)+n], u.size+int64(n), written+n
	}
	return written, u.note(nil)
}

func (u *bucketUpload) makeRoom() (err error) {
	if u.filling != nil && len(u.filling.data) == partBytes {
		err = u.sendPart()
	}
	if err == nil && u.filling == nil {
		u.filling, err = u.store.parts.take(u.store.life, u.store.patience.stall)
	}
	return err
}

func (u *bucketUpload) release() {
	if u.filling != nil {
		u.store.parts.give(u.filling)
		u.filling = nil
	}
}

func (u *bucketUpload) begin() error {
	b := u.store
	in := s3.CreateMultipartUploadInput{
		Bucket: &b.bucket, Key: b.key(u.name.Key), StorageClass: types.StorageClass(b.options.StorageClass),
		ServerSideEncryption: types.ServerSideEncryption(b.options.SSE), SSEKMSKeyId: optional(b.options.KMSKey),
	}
	if b.usesCRC() {
		in.ChecksumAlgorithm = types.ChecksumAlgorithmCrc32c
	}
	return b.onKey("starting", u.name.Key, &b.counts.Puts, func(a *attempt) error {
		out, err := b.client.CreateMultipartUpload(a, &in)
		if err == nil {
			u.name.ID = aws.ToString(out.UploadId)
		}
		return err
	})
}

// sendPart hands the buffer to a goroutine, which returns it to the pool.
func (u *bucketUpload) sendPart() error {
	if u.size > maxParts*partBytes {
		return fmt.Errorf("%w: %s is over the limit of %d parts of %d bytes", ErrRefused, u.name.Key, maxParts, partBytes)
	}
	if u.name.ID == "" {
		if err := u.begin(); err != nil {
			return err
		}
	}
	pool, p := u.store.parts, u.filling
	u.filling = nil
	u.mu.Lock()
	u.parts = append(u.parts, types.CompletedPart{})
	number := int32(len(u.parts))
	u.mu.Unlock()
	pool.inFlight.Add(1)
	u.sending.Go(func() {
		defer pool.inFlight.Add(-1)
		defer pool.give(p)
		_ = u.note(u.uploadPart(number, p.data)) // for the next Write or Finish
	})
	return nil
}

func (u *bucketUpload) uploadPart(number int32, data []byte) error {
	b := u.store
	contentMD5, crc := b.checksums(data)
	return b.send(u.name.Key, data, func(a *attempt, body io.Reader) error {
		out, err := b.client.UploadPart(a, &s3.UploadPartInput{
			Bucket: &b.bucket, Key: b.key(u.name.Key), UploadId: &u.name.ID, PartNumber: &number,
			Body: body, ContentMD5: contentMD5, ChecksumCRC32C: crc,
		}, unsignedPayload)
		if err != nil {
			return err
		}
		u.mu.Lock()
		defer u.mu.Unlock()
		u.parts[number-1] = types.CompletedPart{PartNumber: &number, ETag: out.ETag, ChecksumCRC32C: crc}
		return nil
	})
}

func (u *bucketUpload) Finish() error {
	defer u.Abort()
	switch err := u.note(nil); {
	case err != nil:
		return err
	case u.filling == nil:
		return u.store.Put(u.name.Key, nil)
	case u.name.ID == "":
		return u.store.Put(u.name.Key, u.filling.data)
	}
	err := u.sendPart()
	u.sending.Wait()
	if err = u.note(err); err != nil {
		return err
	}
	if err = u.complete(); err == nil {
		u.name.ID = ""
	}
	return err
}

func (u *bucketUpload) complete() error {
	b, tries := u.store, 0
	err := b.do("finishing", u.name.Key, &b.counts.Puts, func(a *attempt) error {
		tries++
		a.watchdog.Reset(4 * a.stall) // the store may be silent while it joins the parts
		_, err := b.client.CompleteMultipartUpload(a, &s3.CompleteMultipartUploadInput{
			Bucket: &b.bucket, Key: b.key(u.name.Key), UploadId: &u.name.ID, MultipartUpload: &types.CompletedMultipartUpload{Parts: u.parts},
		})
		return err
	})
	if tries == 1 || !errors.Is(err, ErrNotFound) {
		return err
	}
	// The upload is gone: either a try whose reply was lost completed it, or it was abandoned.
	found, listErr := b.List(u.name.Key)
	if len(found) > 0 && found[0] == (Entry{u.name.Key, u.size}) {
		return nil
	}
	return cmp.Or(listErr, err)
}

func (u *bucketUpload) Abort() {
	_ = u.note(errEnded)
	u.release()
	u.sending.Wait() // a part that arrived after the abort would be kept, and billed
	if u.name.ID != "" {
		_ = u.store.Abandon(u.name) // what this fails to discard is left for the sweep
		u.name.ID = ""
	}
}
