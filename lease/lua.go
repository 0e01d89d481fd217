package lease

import (
	"cmp"
	"embed"
	"fmt"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"
)

//go:embed lua
var luaFiles embed.FS

var (
	stepScript    = redis.NewScript(stepSource)
	stepSource    = luaSource("common", "spanrecord", "cache", "pace", "span", "parking", "message", "settle", "admit", "share", "grant", "step")
	queuesScript  = redis.NewScript(luaSource("common", "spanrecord", "create", "queues"))
	membersScript = redis.NewScript(luaSource("common", "create", "members"))
)

// luaSource joins Lua files into one chunk, so that each sees the locals of those before it. First come the
// constants that Go needs too.
func luaSource(names ...string) string {
	source := fmt.Appendf(nil, "local FORMAT, ALIVE_MS, YIELD_MS, MOVE_MS, PUSH_LEASE_MS, REPLY_MS = '%s', %d, %d, %d, %d, '%d'\n", stateFormat,
		aliveFor.Milliseconds(), yieldLimit.Milliseconds(), moveTime.Milliseconds(), PushLease.Milliseconds(), replyKept.Milliseconds())
	for _, name := range names {
		part, err := luaFiles.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		source = append(source, part...)
	}
	return inlineConstants(string(source))
}

const luaConstant = `(?:\d+|'[^',]*'|KEYS\[\d+\]|(?:redis|string|math)\.\w+)`

var (
	luaConstants = regexp.MustCompile(`^local ([\w, ]+) = (` + luaConstant + `(?:, ` + luaConstant + `)*)(?: --.*)?$`)
	// luaWord also matches what only looks like a name: a comment, a string, a field, or a key in a table.
	luaWord = regexp.MustCompile(`--.*|'[^']*'|[.:]?\w+(?: = )?`)
)

// inlineConstants replaces each top-level local that is set to a literal, a key or a library function with its value.
// Redis builds all of a script's functions at every call, and pays for each local that one of them names.
func inlineConstants(source string) string {
	lines, values := strings.Split(source, "\n"), map[string]string{}
	for i, line := range lines {
		declared := luaConstants.FindStringSubmatch(line)
		if declared == nil {
			lines[i] = luaWord.ReplaceAllStringFunc(line, func(word string) string { return cmp.Or(values[word], word) })
			continue
		}
		names := strings.Split(declared[1], ", ")
		for n, value := range strings.Split(declared[2], ", ") {
			values[names[n]] = value
		}
		lines[i] = ""
	}
	return strings.Join(lines, "\n")
}
