package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/warpbell/warpbell/ep"
	"github.com/warpbell/warpbell/gpu/cuda"
	"github.com/warpbell/warpbell/internal/cluster"
	"github.com/warpbell/warpbell/internal/reference"
	"github.com/warpbell/warpbell/internal/trial"
)

// job is a connected cluster with room for any one of its plans, which are all of the same batch.
type job struct {
	cluster *cluster.Cluster
	plans   []*trial.Plan // one for each variant
	network network       // of a job of several nodes
	setup   Setup
}

// withJob starts a job, cheap checks first, and closes it after use.
func (t *task) withJob(ctx context.Context, o JobOptions, oneLaunch bool, use func(*job) error) (err error) {
	v, err := o.check()
	if err != nil {
		return err
	}
	src, err := o.source()
	if err != nil {
		return err
	}
	defer src.close()

	j := new(job)
	defer func() {
		if j.cluster != nil {
			t.phase("closing")
			err = cmp.Or(err, j.cluster.Close(ctx))
		}
	}()
	err = t.within(o.Timeout, "opening the GPU", func() (err error) {
		j.cluster, err = openCluster(o.GPU, cluster.Options{
			Nodes: src.nodes, RanksPerNode: src.ranksPerNode, Seed: o.Seed, Timeout: o.Timeout, OneLaunch: oneLaunch,
		})
		return err
	})
	if err != nil {
		return err
	}
	if src.nodes > 1 {
		err = t.within(o.Timeout, "choosing the NIC", func() (err error) {
			j.network, err = o.network(j.cluster.Info, thisMachine)
			return err
		})
		if err != nil {
			return err
		}
		src.tuning.Engines = j.network.drivers
	}
	if err := t.plan(j, src, v, o.RoundScale); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	err = t.within(o.Timeout, "loading kernels and connecting the ranks", func() error {
		return j.cluster.Connect(ctx, func(r ep.Rank) ep.Config {
			c := src.config()
			for _, p := range j.plans {
				c.RegisteredBytes = max(c.RegisteredBytes, p.Config(r).RegisteredBytes)
			}
			return c
		})
	})
	if err != nil {
		return err
	}
	j.setup = setupOf(j, src, o.Seed)
	return use(j)
}

// openCluster opens the GPU that --gpu names.
func openCluster(kind string, o cluster.Options) (*cluster.Cluster, error) {
	o.GPU = cmp.Or(cluster.GPU(kind), cluster.Auto)
	c, err := cluster.Open(o)
	if errors.Is(err, cuda.ErrUnavailable) || errors.Is(err, cuda.ErrUnsupported) {
		err = fmt.Errorf("%w; --gpu emu runs the kernels on the CPU", err)
	}
	return c, err
}

// plan brings the batch into memory, if the job fits the machine, and works out what the reference expects.
func (t *task) plan(j *job, src *source, v variants, roundScale bool) error {
	shape, err := src.shapeOn(j.cluster.Info)
	if err != nil {
		return err
	}
	host := hostMemory()
	fits := func(rows int64) error { return needOf(shape, src.tokens, rows, v.dtypes).check(host, j.cluster.Info) }
	if err := fits(int64(src.rowsPerToken * float64(src.tokens))); err != nil {
		return err
	}

	t.phase("preparing the batch")
	batch, err := src.load()
	if err != nil {
		return err
	}
	options := trial.Options{Int32: src.int32}
	if roundScale {
		options.Scaling = reference.RoundScale
	}
	for _, options.DType = range v.dtypes {
		p, err := trial.NewPlan(batch, options)
		if err != nil {
			return Usage(src.explain(err))
		}
		for _, memory := range v.memories {
			variant := *p
			variant.Options.Memory = memory
			j.plans = append(j.plans, &variant)
		}
	}
	return fits(trafficOf(j.plans[0]).Rows)
}

// verify checks every output of a round, and the cast that came before it.
func verify(ctx context.Context, tr *trial.Trial) (*Checks, error) {
	result, err := tr.Verify(ctx)
	if err != nil {
		return nil, err
	}
	if err := tr.Plan.Cast.Err(); err != nil {
		return nil, fmt.Errorf("%w: cast to FP8: %w", trial.ErrWrong, err)
	}
	checks := &Checks{DispatchElements: result.DispatchElements, Combine: accuracyOf(result.Combine), Digest: fmt.Sprintf("%08x", result.Digest)}
	if tr.Plan.Options.DType == ep.FP8 {
		checks.Cast = new(accuracyOf(tr.Plan.Cast))
	}
	return checks, nil
}
