package wal

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"millrace/shard/id"
	"millrace/shard/mem"
	"millrace/wal/disk"
)

const (
	manifestName = "millrace.json"
	manifestTemp = manifestName + ".new"
)

// manifest says whose a log directory is, and which journals define its logs. Replacing it is what retires the journals
// of the run before.
type manifest struct {
	Version int `json:"version"`
	id.Identity
	id.Member
	Directory id.UUID `json:"directory"`
	// Directories is all the node's log directories, so that a start without one of them is noticed.
	Directories []id.UUID `json:"directories"`
	Salt        uint64    `json:"salt,string"`
	Journals    uint32    `json:"journals"`
}

// checksumField returns the end of a manifest: a last field, with the checksum of the text before it.
func checksumField(text []byte) []byte {
	return fmt.Appendf(nil, ",\n  \"checksum\": \"%08x\"\n}\n", crc32.Checksum(text, castagnoli))
}

// readManifest returns nil for a directory that nobody uses yet.
func readManifest(fs disk.FS, dir string) (*manifest, error) {
	var text []byte
	err := disk.With(fs, filepath.Join(dir, manifestName), false, func(f disk.File) (err error) {
		text, err = readAll(f)
		return err
	})
	if errors.Is(err, os.ErrNotExist) {
		return nil, checkUnused(fs, dir)
	} else if err != nil {
		return nil, err
	}
	if end := len(text) - len(checksumField(nil)); end < 0 || !bytes.Equal(text[end:], checksumField(text[:end])) {
		return nil, fmt.Errorf("%w: %s fails its checksum", ErrDamaged, manifestName)
	}
	m := &manifest{}
	if err = json.Unmarshal(text, m); m.Version != formatVersion {
		return nil, fmt.Errorf("its format is version %d, and this build reads version %d; run the release that wrote it, or a later one", m.Version, formatVersion)
	}
	return m, err
}

func readAll(f disk.File) ([]byte, error) {
	size, err := f.Size()
	if err != nil || size == 0 {
		return nil, err
	}
	return disk.ReadRange(f, 0, size)
}

// contents returns the names in a log directory, less the file system's own and what was set aside.
func contents(fs disk.FS, dir string) ([]string, error) {
	names, err := fs.List(dir)
	return slices.DeleteFunc(names, func(name string) bool { return name == "lost+found" || strings.HasPrefix(name, asidePrefix) }), err
}

func checkUnused(fs disk.FS, dir string) error {
	names, err := contents(fs, dir)
	if slices.Contains(names, manifestTemp) && slices.Contains(names, journalFolder) {
		return fmt.Errorf("%w: %s is missing", ErrDamaged, manifestName)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == manifestTemp })
	if err == nil && len(names) > 0 {
		return fmt.Errorf("it holds %q and no %s, so it is not Millrace's; set log.dirs to an empty directory", names[0], manifestName)
	}
	return err
}

func (m *manifest) write(fs disk.FS, dir string) error {
	text, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	text = bytes.TrimSuffix(text, []byte("\n}"))
	text = append(text, checksumField(text)...)
	temp := filepath.Join(dir, manifestTemp)
	if err := disk.With(fs, temp, true, func(f disk.File) error {
		return errors.Join(disk.WritePadded(f, text, 0), f.Truncate(int64(len(text))), f.Sync())
	}); err != nil {
		return err
	}
	if err := fs.Rename(temp, filepath.Join(dir, manifestName)); err != nil {
		return err
	}
	if err := fs.SyncDir(dir); err != nil {
		return err
	}
	// The next start then needs no free space for its manifest.
	if err := disk.With(fs, temp, true, func(f disk.File) error { return f.Allocate(0, mem.Page) }); !disk.IsShortage(err) {
		return err
	}
	return nil
}
