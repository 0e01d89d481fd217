package main

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"gantry/proxy/admin/api"
)

func messageCommands() *cobra.Command {
	var topic string
	return parent("message", "Find messages", operation[api.MessageReport]{
		use: "show ID", short: "Show where a message is stored, and its state in each group",
		flags: func(flags *pflag.FlagSet) {
			flags.StringVar(&topic, "topic", "", "the message's topic, which is quicker than searching all")
		},
		run:  func(c call) (api.MessageReport, error) { return c.Message(c.ctx, c.args[0], topic) },
		show: printMessage,
	}.command())
}

func printMessage(p *page, report api.MessageReport) {
	first := report.Copies[0]
	summary := [][]any{{"Message:", report.ID}, {"Tag:", first.Tag}, {"Message group:", first.Key}}
	for _, name := range slices.Sorted(maps.Keys(first.Properties)) {
		summary = append(summary, []any{"Property:", name + "=" + first.Properties[name]})
	}
	p.table("", append(summary, []any{"Size:", first.Size}, []any{"Body:", preview(first, 200)}))
	p.table("TOPIC,BROKER,QUEUE,OFFSET,STORED", rows(report.Copies, func(m api.Message) []any {
		return []any{m.Topic, m.Broker, m.Queue.ID, m.Offset, timestamp(m.Stored)}
	}))
	p.list("GROUP,STATE,HOLDER,ATTEMPT,UNTIL", rows(report.Groups, func(s api.MessageState) []any {
		return []any{s.Group, s.State, s.Holder, s.Attempt, timestamp(s.Until)}
	}), "No group has consumed its topic.")
}

// preview returns the first characters of a body.
func preview(m api.Message, length int) string {
	text := []rune(m.Body)
	if m.BodyBase64 != nil {
		text = []rune("base64:" + base64.StdEncoding.EncodeToString(m.BodyBase64))
	}
	if len(text) > length {
		return string(text[:length]) + "…"
	}
	return string(text)
}

func deadLetterCommands() *cobra.Command {
	return parent("dlq", "List and redrive dead letters", deadLetterList(), deadLetterRedrive())
}

func deadLetterList() *cobra.Command {
	var limit int
	return operation[api.DeadLetters]{
		use: "list GROUP", short: "List the dead letters that have not been redriven, the oldest first", complete: groupNames,
		flags: func(flags *pflag.FlagSet) { flags.IntVar(&limit, "limit", 50, "most messages to list") },
		run:   func(c call) (api.DeadLetters, error) { return c.DeadLetters(c.ctx, c.args[0], limit) },
		show: func(p *page, dead api.DeadLetters) {
			p.list("ID,FROM TOPIC,DIED,TAG,MESSAGE GROUP,BODY", rows(dead.Messages, func(m api.Message) []any {
				return []any{m.ID, m.OriginTopic, timestamp(m.Stored), m.Tag, m.Key, preview(m, 40)}
			}), "No dead letters.")
			if dead.Total > int64(len(dead.Messages)) {
				p.lines(fmt.Sprintf("%d of %d shown.", len(dead.Messages), dead.Total))
			}
		},
	}.command()
}

func deadLetterRedrive() *cobra.Command {
	var (
		id          string
		rate, limit int
	)
	return operation[api.Redrive]{
		use: "redrive GROUP", short: "Give dead letters back to their group, and to no other", complete: groupNames,
		flags: func(flags *pflag.FlagSet) {
			flags.StringVar(&id, "id", "", "redrive only the message with this id")
			flags.IntVar(&rate, "rate", 100, "most messages a second")
			flags.IntVar(&limit, "limit", 0, "most messages in all (default: all that are there at the start)")
		},
		confirm: func(c call) (string, error) {
			dead, err := c.DeadLetters(c.ctx, c.args[0], 1)
			if limit > 0 {
				dead.Total = min(dead.Total, int64(limit))
			}
			return fmt.Sprintf("Redrive %s to group %s?", cmp.Or(id, fmt.Sprint(dead.Total, " dead letters")), c.args[0]), err
		},
		run: func(c call) (api.Redrive, error) {
			if rate < 1 || limit < 0 {
				return api.Redrive{}, usageErrorf("--rate and --limit must be positive")
			}
			if id != "" {
				return c.Redrive(c.ctx, c.args[0], api.RedriveRequest{ID: id})
			}
			var reported time.Time
			return c.RedriveAll(untilSignal(c.cmd), c.args[0], rate, limit, func(progress api.Redrive) {
				if time.Since(reported) >= time.Second {
					reported = time.Now()
					c.cmd.PrintErrln(progress)
				}
			})
		},
		show: func(p *page, done api.Redrive) {
			p.lines(fmt.Sprintf("Done: %v.", done))
		},
	}.command()
}
