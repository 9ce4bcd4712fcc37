package machine

import "testing"

func TestOwnMemoryCgroupIsFoundUnderEitherVersion(t *testing.T) {
	for _, c := range []struct {
		membership, dir string
		version         int
	}{
		{"0::/user.slice/run:1.scope\n", "/sys/fs/cgroup/user.slice/run:1.scope", 2},
		{"5:cpu,cpuacct:/a\n4:memory:/jobs/b\n0::/\n", "/sys/fs/cgroup/memory/jobs/b", 1},
	} {
		if dir, version := ownCgroup(c.membership); dir != c.dir || version != c.version {
			t.Errorf("%q gave %s, version %d", c.membership, dir, version)
		}
	}
}
