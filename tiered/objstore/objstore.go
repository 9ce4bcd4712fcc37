// Package objstore owns the way to a bucket: S3 and stores like it, a plain directory, or memory. Every call blocks, so
// it belongs on a worker, and none keeps a buffer that it was given.
package objstore

import (
	"cmp"
	"errors"
)

var (
	// ErrNotFound means that there is no such key.
	ErrNotFound = errors.New("there is no such object")
	// ErrRefused marks an error that trying again will not cure, such as wrong credentials or a missing bucket.
	ErrRefused = errors.New("the object store refused")
	// ErrClosed is the error of calls that Close ended or preceded.
	ErrClosed = errors.New("the object store is closed")

	errEnded = errors.New("the upload has already ended")
)

// Store is a bucket. It is safe for many goroutines, and each call has its own bounded retries and time limit.
type Store interface {
	// Create starts an object, which is not visible until its upload is finished.
	Create(key string) Upload
	// Put stores a small object.
	Put(key string, data []byte) error
	// ReadAt fills all of p, or fails.
	ReadAt(key string, p []byte, at int64) error
	// Copy works within the store, with no download.
	Copy(from, to string) error
	// List returns the objects under a prefix, at any depth, in the order of their keys.
	List(prefix string) ([]Entry, error)
	// Folders returns the names directly below a prefix that is empty or ends in a slash, in order and with no slash.
	Folders(prefix string) ([]string, error)
	// Delete takes a missing key for success.
	Delete(keys ...string) error
	// Unfinished lists multipart uploads and temporary files.
	Unfinished(prefix string) ([]Pending, error)
	// Abandon discards an unfinished upload.
	Abandon(Pending) error
	// Check tries to write, read, list and delete. Errors other than ErrRefused may pass.
	Check() error
	// Local reports whether the store is a directory, which is read in place with no disk cache.
	Local() bool
	// Counts returns the totals so far.
	Counts() Counts
	// Close makes running and later calls fail at once.
	Close()
}

// Upload is an object being written, by one goroutine at a time. It is durable after Finish. Either Finish or Abort
// must be called, even after a failed Write; Abort after Finish does nothing.
type Upload interface {
	Write(p []byte) (int, error)
	Finish() error
	Abort()
}

// Entry is an object in a listing.
type Entry struct {
	Key  string
	Size int64
}

// Pending is an unfinished upload.
type Pending struct{ Key, ID string }

func byKey(a, b Entry) int { return cmp.Compare(a.Key, b.Key) }

func byKeyAndID(a, b Pending) int { return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.ID, b.ID)) }

// Counts holds requests as S3 bills them, retries included. BytesIn were read from the store, and BytesOut written to it.
type Counts struct{ Gets, Puts, Lists, Deletes, Errors, BytesIn, BytesOut int64 }
