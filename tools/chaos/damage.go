package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	"millrace/wal/batch"
)

// damage is a flipped bit in a segment.
type damage struct {
	path     string
	position int
	batch    []byte // the damaged batch
}

// flipBit damages one of a topic's sealed segments, in a part of a batch that its checksum covers.
func flipBit(dataDir, topic string, seed uint64) (damage, error) {
	segments, err := fs.Glob(os.DirFS(dataDir), topic+"-*/*.log")
	if err != nil {
		return damage{}, err
	}
	var sealed []string
	for i := 1; i < len(segments); i++ {
		if filepath.Dir(segments[i-1]) == filepath.Dir(segments[i]) {
			sealed = append(sealed, segments[i-1])
		}
	}
	if len(sealed) == 0 {
		return damage{}, fmt.Errorf("no partition in %s has a second segment", dataDir)
	}
	random := rand.New(rand.NewPCG(seed, 0))
	d := damage{path: filepath.Join(dataDir, sealed[random.IntN(len(sealed))])}
	data, err := os.ReadFile(d.path)
	if err != nil {
		return damage{}, err
	}
	batches := slices.Collect(batch.Split(data))
	if len(batches) == 0 {
		return damage{}, fmt.Errorf("%s holds no batch yet", d.path)
	}
	d.batch = batches[random.IntN(len(batches))]
	at := batch.CheckedFrom + random.IntN(len(d.batch)-batch.CheckedFrom)
	d.position = bytes.Index(data, d.batch) + at
	d.batch[at] ^= 1 << random.IntN(8)
	file, err := os.OpenFile(d.path, os.O_WRONLY|os.O_SYNC, 0)
	if err != nil {
		return damage{}, err
	}
	_, err = file.WriteAt(d.batch[at:at+1], int64(d.position))
	return d, errors.Join(err, file.Close())
}

// remains is nil once the file is gone, or no longer holds the damaged batch.
func (d damage) remains() error {
	data, err := os.ReadFile(d.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if bytes.Contains(data, d.batch) {
		return fmt.Errorf("byte %d of %s is still damaged", d.position, d.path)
	}
	return err
}
