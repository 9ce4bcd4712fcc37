package wal

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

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
	Version int     `json:"version"`
	Cluster id.UUID `json:"cluster"`
	Node    id.Node `json:"node"`
	Disk    id.UUID `json:"disk"`
	// Disks is all the node's log directories, so that a start without one of them is refused.
	Disks    []id.UUID `json:"disks"`
	Salt     uint64    `json:"salt,string"`
	Journals uint32    `json:"journals"`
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
	m := &manifest{}
	if err := json.Unmarshal(text, m); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", manifestName, err)
	}
	if m.Version != formatVersion {
		return nil, fmt.Errorf("its format is version %d, and this build reads version %d; run the release that wrote it, or a later one", m.Version, formatVersion)
	}
	return m, nil
}

func readAll(f disk.File) ([]byte, error) {
	size, err := f.Size()
	if err != nil || size == 0 {
		return nil, err
	}
	return disk.ReadRange(f, 0, size)
}

func checkUnused(fs disk.FS, dir string) error {
	names, err := fs.List(dir)
	names = slices.DeleteFunc(names, func(name string) bool { return name == "lost+found" || name == manifestTemp })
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
	text = append(text, '\n')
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
