package wal

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"

	"millrace/shard/id"
	"millrace/wal/disk"
)

const (
	// asideMarker is in every log directory while their contents are being renamed.
	asideMarker = "millrace.aside"
	// asidePrefix starts the new names. No topic's name has an at sign.
	asidePrefix = "aside@"
)

var errSettingAside = errors.New("an earlier start had begun to set the contents aside")

// directory is a log directory. Its manifest is nil until the node has claimed it.
type directory struct {
	path     string
	manifest *manifest
}

func inDirectory(path string, err error) error { return fmt.Errorf("log directory %s: %w", path, err) }

func (n *Node) lock(paths []string) error {
	for _, path := range paths {
		if err := disk.MakeDir(n.fs, path); err != nil {
			return inDirectory(path, err)
		}
		lock, err := n.fs.Lock(path)
		if err != nil {
			return inDirectory(path, err)
		}
		n.locks = append(n.locks, lock)
	}
	return nil
}

// claim checks that the directories are this node's and all of them, and marks the unused ones as its own.
func (n *Node) claim(o *Options) error {
	n.Identity, n.Disk, n.dirs = id.Identity{}, id.UUID{}, nil
	// A mistake in log.dirs is reported before any damage, so that it never has a stranger's files set aside.
	var damage error
	for _, path := range o.Dirs {
		m, err := n.inspect(o, path)
		switch {
		case errors.Is(err, errSettingAside), errors.Is(err, ErrDamaged):
			damage = errors.Join(damage, inDirectory(path, err))
		case err != nil:
			return inDirectory(path, err)
		}
		n.dirs = append(n.dirs, &directory{path, m})
	}
	if damage != nil {
		return damage
	}
	if err := n.checkComplete(); err != nil {
		return err
	}
	if n.Disk == (id.UUID{}) {
		n.Disk = id.NewUUID(o.Rand)
	}
	for _, d := range n.dirs {
		if d.manifest == nil {
			d.manifest = &manifest{Version: formatVersion, Member: id.Member{Node: o.Node, Disk: n.Disk}, Directory: id.NewUUID(o.Rand)}
			if err := d.manifest.write(o.FS, d.path); err != nil {
				return err
			}
		}
	}
	return nil
}

// inspect returns a directory's manifest, if it has one, and checks it against the directories before.
func (n *Node) inspect(o *Options, path string) (*manifest, error) {
	names, err := o.FS.List(path)
	if err != nil {
		return nil, err
	}
	if slices.Contains(names, asideMarker) {
		return nil, errSettingAside
	}
	m, err := readManifest(o.FS, path)
	if m == nil || err != nil {
		return nil, err
	}
	// A crash during Join leaves some directories without a cluster.
	if n.Identity.Cluster == (id.UUID{}) {
		n.Identity = m.Identity
	}
	switch n.Disk = cmp.Or(n.Disk, m.Disk); {
	case m.Node != o.Node:
		return nil, fmt.Errorf("it belongs to node %d, and node.id is %d; correct one of node.id and log.dirs", m.Node, o.Node)
	case cmp.Or(m.Cluster, n.Identity.Cluster) != n.Identity.Cluster:
		return nil, fmt.Errorf("it belongs to cluster %s, and the directories before it to %s; correct log.dirs", m.Cluster, n.Identity.Cluster)
	case m.Disk != n.Disk:
		return nil, fmt.Errorf("it has disk id %s, and the directories before it %s, so they were never used together; correct log.dirs", m.Disk, n.Disk)
	case n.directory(m.Directory) != nil:
		return nil, fmt.Errorf("it is a copy of %s; take one of them out of log.dirs", n.directory(m.Directory).path)
	}
	// A killed process may have replaced the manifest without flushing its name, and the older one must not come back.
	return m, o.FS.SyncDir(path)
}

func (n *Node) directory(name id.UUID) *directory {
	for _, d := range n.dirs {
		if d.manifest != nil && d.manifest.Directory == name {
			return d
		}
	}
	return nil
}

// checkComplete fails if a manifest names a directory that is not there.
func (n *Node) checkComplete() error {
	cause := "it is missing from log.dirs"
	var named []id.UUID
	for _, d := range n.dirs {
		if d.manifest == nil {
			cause = "one that is listed is empty"
		} else {
			named = append(named, d.manifest.Directories...)
		}
	}
	if i := slices.IndexFunc(named, func(name id.UUID) bool { return n.directory(name) == nil }); i >= 0 {
		return fmt.Errorf("this node has data in another log directory (id %s), and %s; mount it and list it. If it is lost, empty the others too, and the node is refilled from its cluster", named[i], cause)
	}
	return nil
}

// Join stores the identity of the node's cluster. It blocks, and may be called while the stores run, but not twice at a
// time. After an error or a crash the node has joined or not, as a whole.
func (n *Node) Join(identity id.Identity) error {
	if cmp.Or(n.Identity.Cluster, identity.Cluster) != identity.Cluster {
		return fmt.Errorf("this node's data belongs to cluster %s, not %s; correct log.dirs or the controllers' addresses", n.Identity.Cluster, identity.Cluster)
	}
	for _, d := range n.dirs {
		d.manifest.Identity = identity
		if err := d.manifest.write(n.fs, d.path); err != nil {
			return inDirectory(d.path, err)
		}
	}
	n.Identity = identity
	return nil
}

// setAside renames all that the log directories hold. It marks them all first, so that a start after a crash finishes
// the job and never serves what is left.
func setAside(o *Options, cause error) error {
	fs, prefix := o.FS, fmt.Sprintf("%s%08x.", asidePrefix, o.Rand.Uint32())
	slog.Error("this node's data cannot be used: it is being set aside, and the node starts empty, to be refilled by its peers; "+
		"delete the files whose names start with "+asidePrefix+" once the cluster is healthy", "dirs", o.Dirs, "prefix", prefix, "cause", cause)
	for _, step := range []func(dir string) error{
		func(dir string) error {
			return disk.With(fs, filepath.Join(dir, asideMarker), true, func(disk.File) error { return nil })
		},
		func(dir string) error { return renameContents(fs, dir, prefix) },
		func(dir string) error { return fs.Remove(filepath.Join(dir, asideMarker)) },
	} {
		for _, dir := range o.Dirs {
			if err := errors.Join(step(dir), fs.SyncDir(dir)); err != nil {
				return inDirectory(dir, err)
			}
		}
	}
	return nil
}

func renameContents(fs disk.FS, dir, prefix string) error {
	names, err := contents(fs, dir)
	for _, name := range names {
		if err == nil && name != asideMarker {
			err = fs.Rename(filepath.Join(dir, name), filepath.Join(dir, prefix+name))
		}
	}
	return err
}
