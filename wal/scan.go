package wal

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"millrace/shard/mem"
	"millrace/wal/disk"
)

// scanned is what the files hold of one journal of the last run.
type scanned struct {
	files             []foundFile
	frames            map[uint64][]record // the records of each intact frame
	watermark, oldest uint64
}

type foundFile struct {
	path  string
	first uint64
}

// scanJournals reads the frames that recovery needs. It returns the journal files too: those that it needs, and the rest.
func scanJournals(fs disk.FS, dir string, m *manifest) (journals []*scanned, needed, unneeded []string, err error) {
	for range m.Journals {
		journals = append(journals, &scanned{frames: map[uint64][]record{}})
	}
	names, err := fs.List(filepath.Join(dir, journalFolder))
	if err != nil {
		return nil, nil, nil, err
	}
	scan := func(path string) error {
		return disk.With(fs, path, false, func(f disk.File) error {
			data, err := readAll(f)
			if collectFrames(data, m.Salt, journals) {
				needed = append(needed, path)
			} else {
				unneeded = append(unneeded, path)
			}
			return err
		})
	}
	for _, name := range names {
		path := filepath.Join(dir, journalFolder, name)
		switch h, ok, err := firstHeader(fs, path); {
		case err != nil:
			return nil, nil, nil, err
		case !ok:
			// It is unused, or its first frame is torn, or damaged with good ones behind it.
			if err := scan(path); err != nil {
				return nil, nil, nil, err
			}
		case h.salt == m.Salt && h.journal < m.Journals:
			journals[h.journal].files = append(journals[h.journal].files, foundFile{path, h.seq})
		default:
			unneeded = append(unneeded, path)
		}
	}
	for _, j := range journals {
		slices.SortFunc(j.files, func(a, b foundFile) int { return cmp.Compare(b.first, a.first) })
		for i, f := range j.files {
			if i > 0 && j.files[i-1].first <= j.oldest {
				unneeded = append(unneeded, f.path)
			} else if err := scan(f.path); err != nil {
				return nil, nil, nil, err
			}
		}
	}
	return journals, needed, unneeded, nil
}

func firstHeader(fs disk.FS, path string) (h header, ok bool, err error) {
	err = disk.With(fs, path, false, func(f disk.File) error {
		page, err := disk.ReadRange(f, 0, mem.Page)
		h, ok = parseHeader(page)
		return err
	})
	return h, ok, err
}

// collectFrames looks for a frame at every page that no intact frame covers. What a header says of earlier frames is
// true even if its own records are torn. It reports whether it found any header.
func collectFrames(data []byte, salt uint64, journals []*scanned) (found bool) {
	for at := 0; at < len(data); at += mem.Page {
		h, ok := parseHeader(data[at:])
		if !ok || h.salt != salt || int(h.journal) >= len(journals) {
			continue
		}
		j := journals[h.journal]
		found = true
		j.watermark, j.oldest = max(j.watermark, h.watermark), max(j.oldest, h.oldest)
		if h.length > uint64(len(data)-at) {
			continue
		}
		if records, sum, ok := parseRecords(data[at+headerSize : at+int(h.length)]); ok && sum == h.sum {
			j.frames[h.seq] = records
			at += mem.RoundUp(int(h.length)) - mem.Page
		}
	}
	return found
}

// replay applies a journal's frames, up to the first that did not wholly arrive.
//
//	frame missing or torn    a later frame vouches for it    damage
//	frame missing or torn    none does                       the end: it was never acknowledged
//	frame intact             a later frame vouches for it    applied
//	frame intact             none does                       applied if its direct writes are intact too, else the end
func (j *scanned) replay(r *replayer) error {
	if j.watermark == 0 {
		return fmt.Errorf("%w: a journal's files are missing", ErrDamaged)
	}
	for seq := j.oldest; ; seq++ {
		records, ok := j.frames[seq]
		if !ok && seq <= j.watermark {
			return fmt.Errorf("%w: journal frame %d was durable and is now missing or corrupt", ErrDamaged, seq)
		} else if !ok {
			return nil
		}
		for i := 0; seq > j.watermark && i < len(records); i++ {
			if arrived, err := r.arrived(&records[i]); !arrived {
				return err
			}
		}
		for i := range records {
			if err := r.apply(&records[i]); err != nil {
				return fmt.Errorf("journal frame %d: %w", seq, err)
			}
		}
	}
}
