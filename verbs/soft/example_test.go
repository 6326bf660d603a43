package soft_test

import (
	"context"
	"fmt"
	"log"

	"github.com/warpbell/warpbell/verbs"
	"github.com/warpbell/warpbell/verbs/soft"
)

// Two queue pairs of one device connect, and one writes to the other's memory. Between processes, the endpoints and
// the region travel by any means.
func Example() {
	device := must(soft.Open(soft.Options{}))
	defer func() { check(device.Close()) }()
	pd, cq := must(device.NewPD()), must(device.NewCQ(16))
	config := verbs.QPConfig{SendCQ: cq, SendDepth: 16, MaxInline: 64}
	a, b := must(pd.NewQP(config)), must(pd.NewQP(config))
	check(verbs.Connect(a, b.Endpoint()))
	check(verbs.Connect(b, a.Endpoint()))

	inbox := make([]byte, 5)
	region := must(pd.Register(inbox, verbs.LocalWrite|verbs.RemoteWrite)).Region()
	must(a.PostSend([]verbs.SendRequest{{Op: verbs.Write, Inline: []byte("hello"), Remote: region.Remote(0)}}))

	done := make([]verbs.Completion, 1)
	must(cq.Wait(context.Background(), done))
	fmt.Printf("%s: %s\n", done[0].Status, inbox)
	// Output: success: hello
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
