package strategies_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Faults are planted by building the command with an overlay: the real sources with these edits. Each edit is
// dormant until WARPBELL_PLANTED names it. So the product has no hooks, and the checker has nothing to go by but
// what the kernels do.
var edits = []struct{ file, find, put string }{
	{"ibgda/deferred.go", `q.field(entryDoorbellLock)`,
		`q.field(entryDoorbellLock); if planted("lock-of-one-sm") { lock = q.field(entryBytes-64).Index(b.Block(), 4) }`},
	{"ibgda/post.go", `b.Fence(scope)`, `if !planted("no-fence") { b.Fence(scope) }`},
	{"ibgda/post.go", `q.await(w, end.Max(depth).Sub(depth), leader, ReasonRoom)`,
		`if !planted("no-room-check") { q.await(w, end.Max(depth).Sub(depth), leader, ReasonRoom) }`},
	{"ibgda/table.go", `slot := t.b.Block().MulN(perSMRoles)`,
		`block := t.b.Block(); if planted("two-sms") { block = block.RemN(2) }; slot := block.MulN(perSMRoles)`},
	{"kernels/internal/lowlatency/peers.go", `qp := first.Stripe(stripe)`,
		`qp := first.Stripe(stripe); if planted("signal-stripe") { qp = first }`},
	{"kernels/internal/normal/ring.go", `ticket := r.qp().Post(`, `ticket := r.postApart(`},
	{"kernels/internal/normal/forwarder.go", `Store(first.Add(tokens), `, `Store(k.takeMore(r, gateOf, first.Add(tokens), r.length().Load().Min(stop), f), `},
	{"kernels/internal/normal/handshake.go", `t := k.tables`, `t := k.tables; k.zeroRings("zero-at-once")`},
	{"kernels/internal/normal/room.go", `k.IfElse(fits, `,
		`k.zeroRings("zero-once-drained"); k.IfElse(fits.And(k.Bool(!planted("zero-once-drained"))), `},
	{"kernels/internal/lowlatency/dispatch.go", `d.FenceAsyncGlobal()`, `if !planted("no-proxy-fence") { d.FenceAsyncGlobal() }`},
}

const plantedFunc = `
import "os"

func planted(name string) bool { return os.Getenv("WARPBELL_PLANTED") == name }
`

// buildPlanted returns the path of that command.
func buildPlanted(t *testing.T) string {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		return string(text)
	}
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	sources := map[string]string{
		"ibgda/planted.go":                         "package ibgda" + plantedFunc,
		"kernels/internal/normal/planted.go":       "package normal" + plantedFunc,
		"kernels/internal/lowlatency/planted.go":   "package lowlatency" + plantedFunc,
		"kernels/internal/normal/planted_steps.go": read("testdata/kernels.go"),
	}
	for _, e := range edits {
		if sources[e.file] == "" {
			sources[e.file] = read(filepath.Join(root, e.file))
		}
		require.True(t, strings.Contains(sources[e.file], e.find), "%s no longer has %q: plant the fault in what took its place", e.file, e.find)
		sources[e.file] = strings.ReplaceAll(sources[e.file], e.find, e.put)
	}

	dir := t.TempDir()
	write := func(name string, data []byte) string {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
		return filepath.Join(dir, name)
	}
	replaced := map[string]string{}
	for file, text := range sources {
		replaced[filepath.Join(root, file)] = write(strings.ReplaceAll(file, "/", "_"), []byte(text))
	}
	overlay, err := json.Marshal(struct{ Replace map[string]string }{replaced})
	require.NoError(t, err)
	command := filepath.Join(dir, "warpbell")
	out, err := exec.CommandContext(t.Context(), "go", "build", "-overlay", write("overlay.json", overlay), "-o", command, "../../cmd/warpbell").CombinedOutput()
	require.NoError(t, err, "%s", out)
	return command
}
