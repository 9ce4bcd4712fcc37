package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func newConfigGet(c *cluster) *cobra.Command {
	return c.verb(&cobra.Command{
		Use:     "get TOPIC [KEY...]",
		Short:   "Show a topic's settings, and where each comes from",
		Example: "  millrace topic config get orders retention.ms",
		Args:    cobra.MinimumNArgs(1),
	}, func(a admin, out io.Writer, args []string) error {
		topic, keys := args[0], args[1:]
		configs, err := a.topicConfigs(topic)
		if err != nil {
			return err
		}
		if len(keys) == 0 {
			keys = slices.Sorted(maps.Keys(configs))
		}
		table := newTable(out, "KEY", "VALUE", "SOURCE")
		for _, key := range keys {
			config, ok := configs[key]
			if !ok {
				return fmt.Errorf("topic %q has no setting %q; leave out the keys to see them all", topic, key)
			}
			fmt.Fprintf(table, "%s\t%s\t%s\n", key, config.MaybeValue(), sourceName(config.Source))
		}
		return table.Flush()
	})
}

func (a admin) topicConfigs(topic string) (map[string]kadm.Config, error) {
	answers, err := a.DescribeTopicConfigs(a.ctx, topic)
	if err != nil {
		return nil, err
	}
	configs := make(map[string]kadm.Config)
	for _, answer := range answers {
		if err := explain("topic", topic, answer.Err, answer.ErrMessage); err != nil {
			return nil, err
		}
		for _, config := range answer.Configs {
			configs[config.Key] = config
		}
	}
	return configs, nil
}

func sourceName(source kmsg.ConfigSource) string {
	switch source {
	case kmsg.ConfigSourceDynamicTopicConfig:
		return "topic"
	case kmsg.ConfigSourceDefaultConfig:
		return "default"
	default:
		return "broker"
	}
}

func newConfigSet(c *cluster) *cobra.Command {
	return c.verb(&cobra.Command{
		Use:     "set TOPIC KEY=VALUE...",
		Short:   "Change some of a topic's settings",
		Example: "  millrace topic config set orders retention.ms=86400000 compression.type=zstd",
		Args:    cobra.MinimumNArgs(2),
	}, func(a admin, out io.Writer, args []string) error {
		var changes []kadm.AlterConfig
		for _, pair := range args[1:] {
			key, value, err := splitPair(pair)
			if err != nil {
				return err
			}
			changes = append(changes, kadm.AlterConfig{Op: kadm.SetConfig, Name: key, Value: &value})
		}
		return a.updateTopic(out, args[0], changes)
	})
}

func newConfigUnset(c *cluster) *cobra.Command {
	return c.verb(&cobra.Command{
		Use:     "unset TOPIC KEY...",
		Short:   "Return some of a topic's settings to the broker's values",
		Example: "  millrace topic config unset orders retention.ms",
		Args:    cobra.MinimumNArgs(2),
	}, func(a admin, out io.Writer, args []string) error {
		var changes []kadm.AlterConfig
		for _, key := range args[1:] {
			changes = append(changes, kadm.AlterConfig{Op: kadm.DeleteConfig, Name: key})
		}
		return a.updateTopic(out, args[0], changes)
	})
}

func (a admin) updateTopic(out io.Writer, topic string, changes []kadm.AlterConfig) error {
	return each(out, "updated topic", []string{topic}, func(topic string) error { return a.alterTopics(changes, topic) })
}

// alterTopics changes the topics in one request.
func (a admin) alterTopics(changes []kadm.AlterConfig, topics ...string) error {
	answers, err := a.AlterTopicConfigs(a.ctx, changes, topics...)
	for _, answer := range answers {
		err = cmp.Or(err, explain("topic", answer.Name, answer.Err, answer.ErrMessage))
	}
	return err
}
