package broker_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"millrace/shard/broker/brokertest"
)

func TestRestartWithAnotherShardCountKeepsEverything(t *testing.T) {
	u := start(t, "offsets.topic.num.partitions=3")
	u.create("kept", 5, "retention.ms=7000000")
	u.create("empty", 2)
	u.set("kept", "segment.bytes", "1048576")
	records := noise(400, 20_000, 5)
	for i, shards := range []string{"shards=3", "shards=1", "shards=4", "shards=2"} {
		u.produce("kept", records[i*100:][:100])
		var offsets kadm.Offsets
		offsets.AddOffset("kept", 4, int64(i+7), -1)
		u.must(u.admin().CommitAllOffsets(u.ctx, "crew", offsets))

		u.Restart(shards)

		u.holds("kept", records[:(i+1)*100])
		admin := u.admin()
		topics, err := admin.ListTopics(u.ctx)
		u.must(err)
		if len(topics) != 2 || len(topics["kept"].Partitions) != 5 || len(topics["empty"].Partitions) != 2 {
			t.Errorf("with %s the topics are %v", shards, topics)
		}
		committed, err := admin.FetchOffsets(u.ctx, "crew")
		u.must(err)
		if got := committed["kept"][4].At; got != int64(i+7) {
			t.Errorf("with %s the group is at %d, want %d", shards, got, i+7)
		}
		described, err := admin.DescribeTopicConfigs(u.ctx, "kept")
		u.must(err)
		configs := map[string]string{}
		for _, c := range described[0].Configs {
			configs[c.Key] = c.MaybeValue()
		}
		if configs["retention.ms"] != "7000000" || configs["segment.bytes"] != "1048576" {
			t.Errorf("with %s the configs are %v", shards, configs)
		}
	}
}

func TestEveryLogDirectoryIsUsedAndNeeded(t *testing.T) {
	a, b, c := t.TempDir(), t.TempDir(), t.TempDir()
	all := "log.dirs=" + a + "," + b + "," + c
	u := start(t, all)
	u.create("spread", 12)
	records := noise(24, 300_000, 12)
	u.produce("spread", records)
	for _, dir := range []string{a, b, c} {
		u.await(dir+" has segments", func() bool { return len(u.glob(dir, "spread-*", "*.log")) > 0 })
	}

	u.refused("log.dirs="+a+","+c, "missing from log.dirs")
	aside := filepath.Join(t.TempDir(), "aside")
	u.must(os.Rename(b, aside), os.Mkdir(b, 0o755))
	u.refused(all, "one that is listed is empty")

	u.Restart("log.dirs=" + c + "," + aside + "," + a)
	u.holds("spread", records)
}

func TestSecondBrokerOnADirectoryIsRefused(t *testing.T) {
	first := start(t)
	first.create("mine", 1)
	second := newUser(t)
	second.refused("log.dirs="+first.Dir, first.Dir, "another process")
	records := noise(3, 10, 1)
	first.produce("mine", records)
	first.Restart()
	first.holds("mine", records)
}

func TestKafkasDirectoryIsRefusedAndLeftAlone(t *testing.T) {
	u, dir := start(t), t.TempDir()
	u.must(os.WriteFile(filepath.Join(dir, "meta.properties"), []byte("version=1\nnode.id=1\n"), 0o644))
	u.refused("log.dirs="+dir, dir, "meta.properties", "set log.dirs to an empty directory")
	if files := u.glob(dir, "*"); len(files) != 1 {
		t.Errorf("the directory now holds %v", files)
	}
}

func TestAnotherNodesDirectoryIsRefused(t *testing.T) {
	u := start(t, "node.id=7")
	u.refused("node.id=8", u.Dir, "belongs to node 7", "node.id is 8")
	u.Restart()
}

func TestTakenPortAndTooLittleMemoryAreRefused(t *testing.T) {
	u := start(t)
	u.refused("listeners=PLAINTEXT://"+brokertest.Start(t).Addr, "address already in use", "set another in listeners")
	u.refused("shards=64", "64 shards need memory.bytes")
}

func TestMemoryLogServesAndKeepsNothing(t *testing.T) {
	u := start(t, "log.dirs=memory")
	u.create("fleeting", 2, "segment.bytes=1048576")
	records := noise(100, 50_000, 2)
	u.produce("fleeting", records)
	u.holds("fleeting", records)
	u.Restart()
	topics, err := u.admin().ListTopics(u.ctx)
	u.must(err)
	if files := append(u.glob("memory"), u.glob("/memory")...); len(topics) > 0 || len(files) > 0 {
		t.Errorf("left over: topics %v, files %v", topics.Names(), files)
	}
}
