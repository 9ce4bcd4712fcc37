package main

import (
	"context"
	"os/exec"
	"strconv"
)

func (s *suite) kcat() client {
	const name = "kcat"
	return client{name: name, codecs: codecs, values: sampleValues,
		produce: func(ctx context.Context, topic, codec string, values []string) error {
			args := withCodec([]string{"-b", s.broker.Addr, "-P", "-t", topic}, "-z", "", codec)
			_, err := output(exec.CommandContext(ctx, name, args...), values...)
			return err
		},
		consume: printed(func(ctx context.Context, topics []string, count int) ([]string, error) {
			args := []string{"-b", s.broker.Addr, "-G", name, "-X", "auto.offset.reset=earliest", "-c", strconv.Itoa(count)}
			return output(exec.CommandContext(ctx, name, append(args, topics...)...))
		}),
	}
}
