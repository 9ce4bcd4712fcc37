package broker

import (
	"math"
	"testing"
	"testing/fstest"
)

func TestCgroupMemoryIsTheTightestEnclosingLimit(t *testing.T) {
	const v1, v2 = "sys/fs/cgroup/memory/", "sys/fs/cgroup/"
	for _, test := range []struct {
		name, memberships string
		files             map[string]string
		want              int64
	}{
		{"no cgroup", "", nil, math.MaxInt64},
		{"version 2, no limit", "0::/a\n", map[string]string{v2 + "a/memory.max": "max\n"}, math.MaxInt64},
		{"version 2, its own", "0::/a/b\n", map[string]string{v2 + "a/b/memory.max": "100\n", v2 + "a/memory.max": "200\n", v2 + "c/memory.max": "1\n"}, 100},
		{"version 2, its parent's", "0::/a/b\n", map[string]string{v2 + "a/b/memory.max": "max\n", v2 + "a/memory.max": "200\n"}, 200},
		{"version 2, in a container", "0::/\n", map[string]string{v2 + "memory.max": "300\n"}, 300},
		{"version 1, its parent's", "5:cpu,cpuacct:/c\n4:memory:/a/b\n0::/\n", map[string]string{
			v1 + "a/b/memory.limit_in_bytes": "9223372036854771712\n", v1 + "a/memory.limit_in_bytes": "400\n", v1 + "c/memory.limit_in_bytes": "1\n"}, 400},
		{"version 1, in a container that sees the host's path", "4:memory:/docker/f00\n", map[string]string{v1 + "memory.limit_in_bytes": "500\n"}, 500},
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(test.memberships)}}
		for path, text := range test.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := cgroupMemory(root); got != test.want {
			t.Errorf("%s: got %d, want %d", test.name, got, test.want)
		}
	}
}
