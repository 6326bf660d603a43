package verbs_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"

	"github.com/warpbell/warpbell/verbs"
	"github.com/warpbell/warpbell/verbs/soft"
)

// node is what each end of a connection needs.
type node struct {
	device verbs.Device
	cq     verbs.CQ
	qp     verbs.QP
	memory []byte
	region verbs.Region
}

func newNode() *node {
	n := &node{memory: make([]byte, 64)}
	n.device = must(soft.Open(soft.Options{})) // or ibv.Open, for a NIC
	pd := must(n.device.NewPD())
	n.cq = must(n.device.NewCQ(16))
	n.qp = must(pd.NewQP(verbs.QPConfig{SendCQ: n.cq, SendDepth: 8, RecvDepth: 8}))
	n.region = must(pd.Register(n.memory, verbs.FullAccess)).Region()
	return n
}

func (n *node) wait() verbs.Completion {
	var done [1]verbs.Completion
	must(n.cq.Wait(context.Background(), done[:]))
	return done[0]
}

// A client counts a visit in a server's memory, writes a greeting there, and then oversteps the region.
func Example() {
	client, server := newNode(), newNode()
	defer func() { check(client.device.Close()); check(server.device.Close()) }()
	// Between hosts, the endpoints and the server's region travel by other means, such as JSON over TCP.
	check(verbs.Connect(client.qp, server.qp.Endpoint()))
	check(verbs.Connect(server.qp, client.qp.Endpoint()))

	copy(client.memory[8:], "hello")
	greeting := []verbs.Span{client.region.Span(8, 5)}
	must(server.qp.PostRecv([]verbs.RecvRequest{{}})) // for the immediate
	must(client.qp.PostSend([]verbs.SendRequest{
		{Op: verbs.FetchAdd, Operand: 1, Local: []verbs.Span{client.region.Span(0, 8)}, Remote: server.region.Remote(0), Unsignalled: true},
		{ID: 1, Op: verbs.WriteImm, Imm: 7, Local: greeting, Remote: server.region.Remote(8)},
	}))
	check(client.wait().Err())
	arrival := server.wait()
	fmt.Printf("visit %d: %s, with immediate %d\n", binary.NativeEndian.Uint64(server.memory), server.memory[8:][:arrival.Bytes], arrival.Imm)

	must(client.qp.PostSend([]verbs.SendRequest{{ID: 2, Op: verbs.Write, Local: greeting, Remote: server.region.Remote(60)}}))
	fmt.Println(client.wait().Status)
	// Output:
	// visit 1: hello, with immediate 7
	// remote access error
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
