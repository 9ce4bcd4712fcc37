// Minio runs a command beside a MinIO server of its own, on loopback, and tells the command's tests to use that server.
//
//	go run ./tools/minio PATH/TO/minio go test ./tiered/...
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"millrace/tiered/objstore/objstoretest"
)

func main() {
	if len(os.Args) < 3 {
		fmt.Fprintln(os.Stderr, "usage: minio PATH/TO/minio COMMAND [ARGUMENT]...")
		os.Exit(2)
	}
	if err := run(os.Args[1], os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(binary string, command []string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	address, err := freeAddress()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "millrace-minio-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	user, password := "tester", rand.Text()
	server := exec.CommandContext(ctx, binary, "server", "--quiet", "--address", address, "--certs-dir", filepath.Join(dir, "certs"), filepath.Join(dir, "data"))
	server.Env = []string{"HOME=" + dir, "MINIO_ROOT_USER=" + user, "MINIO_ROOT_PASSWORD=" + password, "MINIO_BROWSER=off", "MINIO_UPDATE=off", "MINIO_CALLHOME_ENABLE=off"}
	server.Stderr = os.Stderr
	if err := server.Start(); err != nil {
		return err
	}
	defer func() { stop(); _ = server.Wait() }() // its error is that it was killed
	if err := awaitReady(ctx, address); err != nil {
		return err
	}
	tests := exec.CommandContext(ctx, command[0], command[1:]...)
	tests.Env = append(os.Environ(), "AWS_EC2_METADATA_DISABLED=true", fmt.Sprintf("%s=http://%s:%s@%s", objstoretest.RealServer, user, password, address))
	tests.Stdout, tests.Stderr = os.Stdout, os.Stderr
	return tests.Run()
}

func freeAddress() (string, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return l.Addr().String(), l.Close()
}

func awaitReady(ctx context.Context, address string) error {
	const limit = 30 * time.Second
	client := http.Client{Timeout: time.Second}
	for end := time.Now().Add(limit); ctx.Err() == nil && time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		resp, err := client.Get("http://" + address + "/minio/health/cluster")
		if err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK {
			return nil
		}
	}
	return fmt.Errorf("MinIO was not ready on %s within %v", address, limit)
}
