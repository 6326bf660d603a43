// Chart draws the manual's chart from a run of the suite:
//
//	warpbell bench --suite --json | go run ./scripts/chart > docs/performance.svg
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"io"
	"os"
	"strings"
)

// peerTimes is DeepEP's in microseconds: V2's whole call and its main kernel, or V1's low-latency call.
type peerTimes struct{ whole, main float64 }

// deepEP has those that docs/performance.md accounts for.
var deepEP = map[string]peerTimes{
	"normal, 1x8, 16 SMs: dispatch bf16":     {2891, 1110},
	"normal, 1x8, 16 SMs: dispatch fp8":      {1554, 601},
	"normal, 1x8, 16 SMs: combine":           {2944, 1830},
	"expanded, 1x8: dispatch bf16":           {3338, 1112},
	"expanded, 1x8: dispatch fp8":            {1791, 603},
	"expanded, 1x8: combine":                 {3436, 2324},
	"normal, 128 tokens: dispatch fp8":       {69, 39},
	"normal, 128 tokens: combine":            {116, 83},
	"expanded, 128 tokens: dispatch fp8":     {77, 38},
	"expanded, 128 tokens: combine":          {147, 114},
	"low latency, 128 experts: dispatch fp8": {whole: 109},
	"low latency, 128 experts: combine":      {whole: 151},
}

const (
	left, top, perFloor = 270, 60, 90 // pixels
	floors, bar, gap    = 5, 11, 12
	peer, peerMain      = "DeepEP", "its main kernel"
)

var colours = map[string]string{"registered": "#0b5cad", "ordinary": "#6fb1e8", peer: "#bbb", peerMain: "#666"}

// suite is what the chart reads of the report.
type suite struct {
	Jobs []struct {
		Name    string `json:"name"`
		GPUName string `json:"gpu_name"`
		Cells   []struct {
			Step      string  `json:"step"`
			DType     string  `json:"dtype"`
			Memory    string  `json:"memory"`
			Floor     float64 `json:"floor_us"`
			OverFloor float64 `json:"time_over_floor"`
		} `json:"cells"`
	} `json:"jobs"`
}

func main() {
	if err := draw(os.Stdout, os.Stdin); err != nil {
		fmt.Fprintln(os.Stderr, "chart:", err)
		os.Exit(1)
	}
}

func draw(w io.Writer, r io.Reader) error {
	var report suite
	if err := json.NewDecoder(r).Decode(&report); err != nil {
		return err
	}
	var svg strings.Builder
	text := func(x, y int, anchor, s string) {
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="%s">%s</text>`+"\n", x, y, anchor, html.EscapeString(s))
	}
	box := func(x, y int, width float64, series string) {
		fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.0f" height="%d" fill="%s"/>`+"\n",
			x, y, width, bar-1, colours[series])
	}
	y := top
	for _, j := range report.Jobs {
		for _, c := range j.Cells {
			name := strings.TrimSpace(j.Name + ": " + c.Step + " " + c.DType)
			if deepEP[name].whole == 0 || c.Floor == 0 {
				continue
			}
			box(left, y, perFloor*c.OverFloor, c.Memory)
			if y += bar; c.Memory == "ordinary" { // the second of a pair
				text(left-8, y-2, "end", name)
				box(left, y, perFloor*deepEP[name].whole/c.Floor, peer)
				box(left, y, perFloor*deepEP[name].main/c.Floor, peerMain)
				y += bar + gap
			}
		}
	}
	if y == top {
		return errors.New("the input is not the table suite on a real GPU")
	}
	for n := 1; n <= floors; n++ {
		fmt.Fprintf(&svg, `<path d="M%d %dV%d" stroke="#000" stroke-opacity=".2"/>`+"\n", left+n*perFloor, top-6, y-6)
		text(left+n*perFloor, y+8, "middle", fmt.Sprintf("%d×", n))
	}
	text(left, 18, "start", "Time over the floor on one "+report.Jobs[0].GPUName+"; less is faster")
	for i, series := range []string{"registered", "ordinary", peer, peerMain} {
		box(left+i*110, 31, bar, series)
		text(left+i*110+16, 40, "start", series)
	}
	_, err := fmt.Fprintf(w, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" `+
		`font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, left+floors*perFloor+40, y+20, svg.String())
	return err
}
