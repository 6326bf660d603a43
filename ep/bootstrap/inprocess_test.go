package bootstrap_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warpbell/warpbell/ep/bootstrap"
)

func TestRoundsStayInStepAndShareNoMemory(t *testing.T) {
	for _, size := range []int{1, 2, 9} {
		var ranks sync.WaitGroup
		for _, ex := range bootstrap.InProcess(size) {
			ranks.Go(func() {
				for round := range byte(200) {
					mine := []byte{byte(ex.Rank()), round}
					all, err := ex.AllGather(t.Context(), mine)
					clear(mine)
					assert.NoError(t, err)
					assert.Len(t, all, size)
					for r, message := range all {
						assert.Equal(t, []byte{byte(r), round}, message)
						clear(message)
					}
				}
			})
		}
		ranks.Wait()
	}
	assert.Empty(t, bootstrap.InProcess(-1))
}

func TestAnAbandonedRoundFailsEveryRankAndEveryLaterCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job := bootstrap.InProcess(6)
		expectMissing := func(ctx context.Context, rank int) {
			_, err := job[rank].AllGather(ctx, nil)
			assert.Equal(t, &bootstrap.MissingError{Ranks: []bootstrap.Rank{1, 3, 4, 5}, Err: context.DeadlineExceeded}, err)
			assert.ErrorContains(t, err, "ranks 1, 3-5 did not join")
		}
		go expectMissing(t.Context(), 2)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		expectMissing(ctx, 0)
		synctest.Wait()
		for rank := range job {
			expectMissing(t.Context(), rank)
		}
	})
}

func TestRanksAgreeOnARoundThatRacesWithCancellation(t *testing.T) {
	for range 500 {
		job := bootstrap.InProcess(2)
		ctx, cancel := context.WithCancel(t.Context())
		var errs [2]error
		var ranks sync.WaitGroup
		ranks.Go(func() { _, errs[0] = job[0].AllGather(ctx, nil) })
		ranks.Go(func() { _, errs[1] = job[1].AllGather(t.Context(), nil) })
		ranks.Go(cancel)
		ranks.Wait()
		require.Equal(t, errs[0], errs[1])
	}
}

func TestOneRankCannotJoinARoundTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job := bootstrap.InProcess(2)
		go func() {
			_, err := job[0].AllGather(t.Context(), []byte("first"))
			assert.NoError(t, err)
		}()
		synctest.Wait()
		_, err := job[0].AllGather(t.Context(), []byte("second"))
		require.ErrorContains(t, err, "rank 0 is already in an AllGather")

		all, err := job[1].AllGather(t.Context(), nil)
		require.NoError(t, err)
		assert.Equal(t, [][]byte{[]byte("first"), nil}, all)
	})
}
