package launch

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// Short, because the time to the first answer is a benchmark figure.
	probeInterval = 2 * time.Millisecond
	probeTimeout  = 5 * time.Second
	maxProbeReply = 1 << 16
)

func (b *Broker) awaitAnswer(ctx context.Context, brokers int) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		err := probe(b.Addr, brokers)
		if err == nil {
			b.FirstAnswer = time.Since(b.began)
			return nil
		}
		select {
		case <-b.exited:
			return b.Died()
		case <-ctx.Done():
			return fmt.Errorf("%s gave no answer (%w); see %s: %w", b.program.Name(), err, b.LogPath(), ctx.Err())
		case <-time.After(probeInterval):
		}
	}
}

// probe asks for the list of brokers on a bare connection, because a client library would back off between tries.
func probe(addr string, brokers int) error {
	conn, err := net.DialTimeout("tcp", addr, probeTimeout)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if err := conn.SetDeadline(time.Now().Add(probeTimeout)); err != nil {
		return err
	}
	request := kmsg.MetadataRequest{Version: 4, Topics: []kmsg.MetadataRequestTopic{}}
	if _, err := conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, &request, 0)); err != nil {
		return err
	}
	var header struct{ Size, Correlation uint32 }
	if err := binary.Read(conn, binary.BigEndian, &header); err != nil {
		return err
	}
	if header.Size < 4 || header.Size > maxProbeReply {
		return fmt.Errorf("a Metadata answer of %d bytes", header.Size)
	}
	body := make([]byte, header.Size-4)
	if _, err := io.ReadFull(conn, body); err != nil {
		return err
	}
	response := kmsg.MetadataResponse{Version: request.Version}
	if err := response.ReadFrom(body); err != nil {
		return err
	}
	if len(response.Brokers) < brokers {
		return fmt.Errorf("it lists %d of %d brokers", len(response.Brokers), brokers)
	}
	return nil
}
