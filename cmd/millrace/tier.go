package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/config"
	"millrace/shard/id"
	"millrace/shard/kafka"
	"millrace/tiered/objstore"
)

var errNoTier = errors.New("the broker has no cloud tier; start every node with tiered.url")

func newTier() *cobra.Command {
	c := new(cluster)
	cmd := newNoun("tier", "Inspect and verify the cloud tier, and restore a cluster from it", newTierStatus(c), newTierVerify(c), newTierRestore(c))
	c.addFlags(cmd)
	return cmd
}

// tierReport asks a broker about some partitions, or with nil about all.
func (a admin) tierReport(broker kmsg.Requestor, topics []kmsg.DescribeLogDirsRequestTopic, detail kafka.TierDetail) (*kafka.TierReport, error) {
	req := &kmsg.DescribeLogDirsRequest{Topics: topics}
	kafka.AskTier(req, detail)
	resp, err := req.RequestWith(a.ctx, broker)
	if err != nil {
		return nil, err
	}
	report, err := kafka.TierOf(resp)
	if err == nil && report == nil {
		err = errNoTier
	}
	return report, err
}

// bucketFlags is how a command finds the bucket: as the broker does, unless a file says otherwise.
type bucketFlags struct {
	file string
	sets []string
}

func (f *bucketFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.file, "config", "", "a broker's properties `file`, to use in place of the tiered.* settings that the broker reports")
	cmd.Flags().StringArrayVar(&f.sets, "set", nil, "a `key=value` that overrides them, such as tiered.s3.access.key; may be repeated")
}

// bucket is a cluster's store.
type bucket struct {
	objstore.Store
	cluster id.UUID
}

func (f *bucketFlags) open(a admin) (b bucket, err error) {
	described, err := kmsg.NewPtrDescribeClusterRequest().RequestWith(a.ctx, a.seed())
	if err != nil {
		return b, fmt.Errorf("describing the cluster: %w", err)
	}
	if len(described.Brokers) == 0 || b.cluster.UnmarshalText([]byte(described.ClusterID)) != nil {
		return b, errors.New("the cluster has yet to form; see `millrace cluster health`")
	}
	url, settings, err := a.tierSettings(described.Brokers[0].NodeID)
	if err != nil {
		return b, err
	}
	if f.file != "" {
		settings = nil
	}
	cfg, err := config.Load(f.file, append(settings, f.sets...))
	if err != nil {
		return b, err
	}
	// A directory may be mounted elsewhere on this machine.
	options, directory := cfg.Tier.Store, strings.HasPrefix(url, "file:")
	if options.URL == "" || !directory && strings.TrimRight(options.URL, "/") != strings.TrimRight(url, "/") {
		return b, fmt.Errorf("the cluster has tiered.url=%s, and --config and --set give %q; they must name the same place", url, options.URL)
	}
	b.Store, err = objstore.Open(options)
	return b, err
}

// tierSettings returns a broker's tiered.url, and as key=value all that it tells about its store. It keeps its keys secret.
func (a admin) tierSettings(node int32) (url string, settings []string, err error) {
	answers, err := a.DescribeBrokerConfigs(a.ctx, node)
	if err != nil {
		return "", nil, fmt.Errorf("reading the settings of node %d: %w", node, err)
	}
	for _, answer := range answers {
		if answer.Err != nil {
			return "", nil, fmt.Errorf("reading the settings of node %d: %w", node, answer.Err)
		}
		for _, c := range answer.Configs {
			if c.Key == "tiered.url" {
				url = c.MaybeValue()
			} else if !strings.HasPrefix(c.Key, "tiered.s3.") {
				continue
			}
			if c.Value != nil && c.Source != kmsg.ConfigSourceDefaultConfig {
				settings = append(settings, c.Key+"="+*c.Value)
			}
		}
	}
	if url == "" {
		err = errNoTier
	}
	return url, settings, err
}

// withKeysHint adds the likeliest cure to a store's refusal.
func withKeysHint(err error) error {
	if errors.Is(err, objstore.ErrRefused) {
		return fmt.Errorf("%w\nA broker does not tell its keys: give this command its own, in the environment or with --config or --set", err)
	}
	return err
}

// retriable reports whether an error is one that a partition gives while it changes leaders.
func retriable(err error) bool {
	var code *kerr.Error
	return errors.As(err, &code) && code.Retriable
}

// progress prints how far a long command is, now and then. Many goroutines may use it.
type progress struct {
	out io.Writer

	mu      sync.Mutex
	printed time.Time
}

func newProgress(cmd *cobra.Command) *progress {
	return &progress{out: cmd.ErrOrStderr(), printed: time.Now()}
}

func (p *progress) say(format string, values ...any) {
	const interval = 2 * time.Second
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.printed) >= interval {
		p.printed = time.Now()
		fmt.Fprintf(p.out, format+"\n", values...)
	}
}

// size words a number of bytes.
func size(bytes int64) string {
	const units = "KMGTPE"
	if bytes < 1024 {
		return fmt.Sprint(bytes, " B")
	}
	value, unit := float64(bytes)/1024, 0
	for ; value >= 1024; unit++ {
		value /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", value, units[unit])
}
