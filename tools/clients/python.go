package main

import (
	"context"
	_ "embed"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
)

//go:embed clients.py
var pythonScript string

// The last two are old on purpose: they open with Metadata v0, and guess the broker's release from its versions.
var pythonPackages = []string{"confluent-kafka==2.16.2", "kafka-python==2.0.2", "aiokafka==0.12.0"}

// preparePython makes or completes a virtual environment, and returns its interpreter.
func preparePython(ctx context.Context, base, venv string) (string, error) {
	python := filepath.Join(venv, "bin", "python")
	_, err := output(exec.CommandContext(ctx, base, "-m", "venv", venv))
	if err == nil {
		_, err = output(exec.CommandContext(ctx, python, append([]string{"-m", "pip", "install", "--quiet"}, pythonPackages...)...))
	}
	if err != nil {
		return "", fmt.Errorf("making the Python environment %s (--python names the interpreter): %w", venv, err)
	}
	return python, nil
}

func (s *suite) pythonClient(library string, codecs []string) client {
	command := func(ctx context.Context, args ...string) *exec.Cmd {
		return exec.CommandContext(ctx, s.python, append([]string{"-c", pythonScript, library, s.broker.Addr}, args...)...)
	}
	return client{name: library, codecs: codecs, values: sampleValues,
		produce: func(ctx context.Context, topic, codec string, values []string) error {
			_, err := output(command(ctx, withCodec([]string{topic}, "--codec", "", codec)...), values...)
			return err
		},
		consume: printed(func(ctx context.Context, topics []string, count int) ([]string, error) {
			return output(command(ctx, append(topics, "--consume", strconv.Itoa(count))...))
		}),
	}
}
