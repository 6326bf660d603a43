package conformance_test

import (
	"testing"

	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/gpu/cuda"
	"github.com/warpbell/warpbell/gpu/emu"
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/ibgda/conformance"
	"github.com/warpbell/warpbell/ibgda/loopback"
	"github.com/warpbell/warpbell/ibgda/proxy"
	"github.com/warpbell/warpbell/internal/cluster"
	"github.com/warpbell/warpbell/internal/cluster/clustertest"
	"github.com/warpbell/warpbell/ptxgen"
	runner "github.com/warpbell/warpbell/verbs/conformance"
	"github.com/warpbell/warpbell/verbs/soft"
)

func casesFor(g cluster.GPU, d ibgda.Driver) []runner.Case {
	return conformance.Cases(conformance.Target{Driver: d, OpenGPUs: func(ranks int) (devices []gpu.Device, err error) {
		machine := emu.New(emu.Options{Seed: 1})
		for node := range ranks {
			dev := machine.NewDevice(node)
			if g == cluster.CUDA {
				if dev, err = cuda.Open(0); err != nil {
					return nil, err
				}
			}
			devices = append(devices, dev)
		}
		return devices, nil
	}})
}

func TestEnginesConform(t *testing.T) {
	collapsed := proxy.Soft(soft.Options{MTU: 1024})
	collapsed.Completions = ibgda.Collapsed
	clustertest.OnEachGPU(t, func(t *testing.T, g cluster.GPU) {
		clustertest.Open(t, cluster.Options{GPU: g, Nodes: 1, RanksPerNode: 1}) // keeps a card's context between cases
		for name, d := range map[string]ibgda.Driver{
			"loopback":           loopback.Driver{},
			"loopback collapsed": loopback.Driver{Scope: ptxgen.Sys, Completions: ibgda.Collapsed},
			"loopback on host":   loopback.Driver{Placement: ibgda.OnHost, SMs: 2},
			"soft":               proxy.Soft(soft.Options{}),
			"soft collapsed":     collapsed,
		} {
			t.Run(name, func(t *testing.T) { runner.Test(t, casesFor(g, d)) })
		}
	})
}
