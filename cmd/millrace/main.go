// Command millrace runs a Kafka-protocol broker, and is a client for it or for any other.
package main

import (
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
)

func main() {
	if err := newRoot().Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "millrace:", err)
		os.Exit(1)
	}
}

func newRoot() *cobra.Command {
	build, _ := debug.ReadBuildInfo() // every build in module mode has it
	root := &cobra.Command{
		Use:           "millrace",
		Short:         "A Kafka-protocol broker, and a client for it",
		Version:       build.Main.Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(usageError)
	root.AddCommand(newServe())
	root.AddCommand(newTopic())
	root.AddCommand(newProduce())
	root.AddCommand(newConsume())
	root.AddCommand(newGroup())
	root.AddCommand(newCluster())
	root.AddCommand(newTier())
	root.AddCommand(newBench())
	return root
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w\nusage: %s (--help tells more)", err, cmd.UseLine())
}

// expect adds the command's usage line to a complaint about its arguments.
func expect(check cobra.PositionalArgs) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if err := check(cmd, args); err != nil {
			return usageError(cmd, err)
		}
		return nil
	}
}

// newNoun groups verbs. It is runnable because cobra would otherwise answer an unknown verb with help and success.
func newNoun(name, short string, verbs ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   name,
		Short: short,
		Args:  expect(cobra.NoArgs),
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(verbs...)
	return cmd
}
