package objstore

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"
)

// idleConnections is above the requests that a node has in flight, so that none pays for a handshake twice.
const idleConnections = 256

func openBucket(o Options, at location) (Store, error) {
	base := awshttp.NewBuildableClient()
	sources := []func(*config.LoadOptions) error{
		config.WithRegion(o.Region), config.WithDefaultRegion("us-east-1"), config.WithHTTPClient(base), config.WithLogger(logging.Nop{}),
	}
	if o.AccessKey != "" {
		sources = append(sources, config.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(o.AccessKey, o.SecretKey, o.SessionToken)))
	}
	shared, err := config.LoadDefaultConfig(context.Background(), sources...)
	if err != nil {
		return nil, fmt.Errorf("%w: correct the AWS_ variables or the files in ~/.aws: %w", ErrRefused, err)
	}
	// The SDK has added the certificates of AWS_CA_BUNDLE to this client.
	transport, err := newTransport(shared.HTTPClient.(*awshttp.BuildableClient), o.CAFile)
	if err != nil {
		return nil, err
	}
	b := &bucket{location: at, options: o, transport: transport, patience: usualPatience, parts: newPartPool(cmp.Or(o.Memory, 64<<20))}
	b.life, b.end = context.WithCancel(context.Background())
	b.client = s3.NewFromConfig(shared, func(c *s3.Options) {
		c.HTTPClient = &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
		c.BaseEndpoint, c.UsePathStyle = cmp.Or(optional(o.Endpoint), c.BaseEndpoint), o.PathStyle
		b.amazon = c.BaseEndpoint == nil
		// The SDK's retries do not cover a body that is cut, and its budget ends them all under throttling.
		c.Retryer, c.RetryMaxAttempts = aws.NopRetryer{}, 0
		// Other vendors refuse the SDK's own checksums, which it sends in trailers.
		c.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		c.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		c.ContinueHeaderThresholdBytes = -1 // it costs each part a round trip
		c.APIOptions = append(c.APIOptions, withoutAcceptEncoding)
	})
	return b, nil
}

func newTransport(base *awshttp.BuildableClient, caFile string) (*http.Transport, error) {
	t := base.GetTransport()
	t.MaxIdleConns, t.MaxIdleConnsPerHost, t.DisableCompression = idleConnections, idleConnections, true
	// HTTP/2 would put all requests on one connection, and copy each body once more.
	t.Protocols = new(http.Protocols)
	t.Protocols.SetHTTP1(true)
	t.TLSClientConfig.NextProtos, t.TLSNextProto = nil, nil
	if caFile == "" {
		return t, nil
	}
	pem, err := os.ReadFile(caFile)
	if err != nil {
		return nil, fmt.Errorf("%w: tiered.s3.ca.file: %w", ErrRefused, err)
	}
	if t.TLSClientConfig.RootCAs = x509.NewCertPool(); !t.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%w: tiered.s3.ca.file: %s holds no certificate in PEM form", ErrRefused, caFile)
	}
	return t, nil
}

// withoutAcceptEncoding drops a header that the SDK would sign, and that Google's store rewrites before it checks the signature.
func withoutAcceptEncoding(stack *middleware.Stack) error {
	_, err := stack.Finalize.Remove("DisableAcceptEncodingGzip")
	return err
}

// unsignedPayload saves a pass of SHA-256 over a body. The signature still covers the header with its checksum.
var unsignedPayload = s3.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware)

func optional(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
