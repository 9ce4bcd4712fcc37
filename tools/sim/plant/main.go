// Command plant shows that the simulator can fail. It builds it once for each patch in bugs/, through go build -overlay so
// that no file changes, and requires that some seed catches the bug. It runs from the root of the module.
//
// A patch is a line that says what the bug is, and then hunks: "@@ FILE", the lines to find there, each after a "-", and
// those to put in their place, each after a "+". One whose name begins with "tier-" is hunted in clusters with a cloud tier.
package main

import (
	"embed"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

//go:embed bugs/*.txt
var bugs embed.FS

// bug is a patch, applied.
type bug struct {
	name, what string
	files      map[string]string // the new contents, by path
}

func main() {
	seeds := flag.Int("seeds", 3000, "give up on a bug after this many seeds")
	flag.Parse()
	if err := run(*seeds); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(seeds int) error {
	all, err := loadBugs(os.DirFS("."))
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "millrace-plant")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }() // it is only temporary files
	sound, err := bug{name: "sound"}.build(dir)
	if err != nil {
		return err
	}
	for _, b := range all {
		if missed := b.hunt(dir, sound, seeds); missed != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", b.name, missed))
		}
	}
	return err
}

func loadBugs(module fs.FS) (all []bug, err error) {
	entries, err := bugs.ReadDir("bugs")
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		patch, err := bugs.ReadFile("bugs/" + entry.Name())
		if err != nil {
			return nil, err
		}
		b, err := apply(module, string(patch))
		if err != nil {
			return nil, fmt.Errorf("tools/sim/plant/bugs/%s: %w", entry.Name(), err)
		}
		b.name = strings.TrimSuffix(entry.Name(), ".txt")
		all = append(all, b)
	}
	return all, nil
}

func apply(module fs.FS, patch string) (bug, error) {
	parts := strings.Split(patch, "\n@@ ")
	b := bug{what: parts[0], files: map[string]string{}}
	for _, hunk := range parts[1:] {
		path, lines, _ := strings.Cut(hunk, "\n")
		if _, read := b.files[path]; !read {
			text, err := fs.ReadFile(module, path)
			if err != nil {
				return b, fmt.Errorf("%w; run this from the root of the module, or rewrite the patch", err)
			}
			b.files[path] = string(text)
		}
		old := marked(lines, "-")
		if n := strings.Count(b.files[path], old); n != 1 {
			return b, fmt.Errorf("the patch no longer applies, so rewrite it: %s has these lines %d times, not once:\n%s", path, n, old)
		}
		b.files[path] = strings.Replace(b.files[path], old, marked(lines, "+"), 1)
	}
	return b, nil
}

// marked returns the lines that start with a mark, without it.
func marked(lines, mark string) (text string) {
	for line := range strings.SplitSeq(lines, "\n") {
		if rest, ok := strings.CutPrefix(line, mark); ok {
			text += rest + "\n"
		}
	}
	return text
}

// build returns the path of a simulator that has the bug.
func (b bug) build(dir string) (string, error) {
	overlay, binary := struct{ Replace map[string]string }{map[string]string{}}, filepath.Join(dir, b.name)
	for path, text := range b.files {
		overlay.Replace[path] = binary + "-" + strings.ReplaceAll(path, "/", "-")
		if err := os.WriteFile(overlay.Replace[path], []byte(text), 0o600); err != nil {
			return "", err
		}
	}
	text, err := json.Marshal(overlay)
	if err := errors.Join(err, os.WriteFile(binary+".json", text, 0o600)); err != nil {
		return "", err
	}
	if out, err := exec.Command("go", "build", "-overlay", binary+".json", "-o", binary, "./tools/sim").CombinedOutput(); err != nil {
		return "", fmt.Errorf("the simulator does not build: %w\n%s", err, out)
	}
	return binary, nil
}

// verdict matches a failure of one of the simulator's checks. A panic does not count as catching a bug.
var verdict = regexp.MustCompile(`(?m)^seed (\d+), at [^ ]+ ([a-z]+ .*)$`)

func (b bug) hunt(dir, sound string, seeds int) error {
	binary, err := b.build(dir)
	if err != nil {
		return err
	}
	mode := "--cluster"
	if strings.HasPrefix(b.name, "tier-") {
		mode = "--tier"
	}
	out, err := exec.Command(binary, mode, "--seeds", fmt.Sprint(seeds)).CombinedOutput()
	if err == nil {
		return fmt.Errorf("%d seeds did not catch it", seeds)
	}
	found := verdict.FindStringSubmatch(string(out))
	if found == nil {
		return fmt.Errorf("the simulator ended with no verdict: %w\n%s", err, out)
	}
	if err := exec.Command(sound, mode, "--seeds", "1", "--seed", found[1]).Run(); err != nil {
		return fmt.Errorf("seed %s fails without the bug too: %w", found[1], err)
	}
	fmt.Printf("%s\n  caught by seed %s: %.200s\n", b.what, found[1], found[2])
	return nil
}
