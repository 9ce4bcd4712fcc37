package objstore

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// patience is how long a call goes on trying.
type patience struct {
	tries int
	pause time.Duration // before the second try; it doubles
	stall time.Duration // the longest that a request may move no byte
	call  time.Duration // the longest for all tries together
}

var usualPatience = patience{tries: 6, pause: 64 * time.Millisecond, stall: 15 * time.Second, call: 5 * time.Minute}

var errStalled = errors.New("the store did not answer in time")

// attempt is one request, which ends when its watchdog is not fed.
type attempt struct {
	context.Context
	watchdog *time.Timer
	stall    time.Duration
	// advanced is set by a request that failed, but left less for the next one to do.
	advanced bool
}

// watched is a body whose every read feeds the watchdog.
type watched struct {
	io.Reader
	attempt *attempt
}

func (w watched) Read(p []byte) (int, error) {
	w.attempt.watchdog.Reset(w.attempt.stall)
	return w.Reader.Read(p)
}

// do repeats a request until it succeeds, fails for good or runs out of patience. The key lacks the store's prefix.
func (b *bucket) do(verb, key string, count *int64, request func(*attempt) error) error {
	call, cancel := context.WithTimeoutCause(b.life, b.patience.call, errStalled)
	defer cancel()
	for failures, stalls := 0, 0; b.life.Err() == nil; failures++ {
		b.add(count, 1)
		advanced, err := b.try(call, request)
		if err == nil {
			return nil
		} else if b.life.Err() != nil {
			break
		}
		b.add(&b.counts.Errors, 1)
		if advanced {
			failures, stalls = 0, 0
		} else if errors.Is(err, errStalled) {
			stalls++
		}
		final, err := explain(err)
		if final || failures+1 == b.patience.tries || stalls == 2 || call.Err() != nil {
			return fmt.Errorf("%s s3://%s/%s%s: %w", verb, b.bucket, b.prefix, key, err)
		}
		pause := b.patience.pause << failures
		select {
		case <-time.After(pause/2 + rand.N(pause/2)):
		case <-call.Done():
		}
	}
	return ErrClosed
}

func (b *bucket) try(call context.Context, request func(*attempt) error) (advanced bool, err error) {
	ctx, cancel := context.WithCancelCause(call)
	defer cancel(nil)
	a := &attempt{Context: ctx, stall: b.patience.stall, watchdog: time.AfterFunc(b.patience.stall, func() { cancel(errStalled) })}
	defer a.watchdog.Stop()
	if err = request(a); err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return a.advanced, err
}

// errShort is a read beyond the end of an object. A body that was cut is another matter, and is resumed.
var errShort = fmt.Errorf("the object is too short: %w", io.ErrUnexpectedEOF)

// explain says whether an error is final, and puts it in the terms of this package and of the settings.
func explain(err error) (final bool, _ error) {
	refused := func(advice string) (bool, error) { return true, fmt.Errorf("%w: %s: %w", ErrRefused, advice, err) }
	var (
		certificate *tls.CertificateVerificationError
		response    *smithyhttp.ResponseError
	)
	switch {
	case errors.Is(err, errShort), errors.Is(err, ErrRefused):
		return true, err
	case errors.As(err, &certificate):
		return refused("its certificate is not trusted: check tiered.s3.endpoint, or put its authority in tiered.s3.ca.file")
	case errors.Is(err, http.ErrSchemeMismatch):
		return refused("it does not speak TLS: check the scheme and port of tiered.s3.endpoint")
	case !errors.As(err, &response):
		return false, err
	}
	status, code := response.HTTPStatusCode(), errorCode(err)
	switch {
	case code == "NoSuchKey", code == "NoSuchUpload":
		return true, ErrNotFound
	case status == http.StatusRequestedRangeNotSatisfiable:
		return true, errShort
	case passing(status, code):
		return false, err
	case code == "PermanentRedirect", code == "AuthorizationHeaderMalformed", status == http.StatusMovedPermanently:
		return refused(strings.TrimSpace("set tiered.s3.region to the bucket's region " + response.Response.Header.Get("X-Amz-Bucket-Region")))
	}
	return refused(advice(status, code))
}

func errorCode(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return api.ErrorCode()
	}
	return ""
}

// passing includes a status of 200, under which a copy or a completion can fail, and of 0, when there was no answer.
func passing(status int, code string) bool {
	switch code {
	case "RequestTimeout", "IncompleteBody", "BadDigest", "XAmzContentChecksumMismatch", "OperationAborted":
		return true
	}
	return status < 300 || status >= 500 && status != http.StatusNotImplemented || strings.Contains(code, "Throttl") ||
		status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status == http.StatusTemporaryRedirect
}

func advice(status int, code string) string {
	switch {
	case code == "NoSuchBucket", code == "InvalidBucketName":
		return "there is no such bucket: create it, or correct tiered.url"
	case code == "InvalidAccessKeyId", code == "SignatureDoesNotMatch", code == "InvalidToken", code == "ExpiredToken":
		return "the credentials are wrong or have expired: correct tiered.s3.access.key and tiered.s3.secret.key, or those of the environment"
	case code == "RequestTimeTooSkewed":
		return "this machine's clock is too far from the store's: correct it"
	case code == "InvalidStorageClass", code == "InvalidObjectState":
		return "the storage class is unknown, or cannot be read at once: check tiered.s3.storage.class and the bucket's lifecycle rules"
	case strings.HasPrefix(code, "KMS"):
		return "it cannot use the encryption key: check tiered.s3.sse.kms.key.id"
	case status == http.StatusForbidden, status == http.StatusUnauthorized:
		return "access is denied: check the credentials (tiered.s3.access.key, or the environment's), and that they may put, get, list and delete under tiered.url"
	}
	return "check tiered.s3.endpoint and tiered.s3.path.style, and that the store supports the tiered.s3.sse and tiered.s3.checksum in use"
}
