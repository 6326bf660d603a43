// Package bootstrap lets the ranks of a job exchange small messages on the
// host, before any GPU or RDMA path joins them.
//
// A program that already has a collective library can implement [Exchanger]
// over it. [InProcess] serves ranks that are goroutines.
package bootstrap

import (
	"context"
	"fmt"
	"strconv"
	"strings"
)

// Rank identifies a member of a job, from 0 to the job's size minus one.
type Rank int

// Exchanger is one rank's end of a job-wide exchange.
type Exchanger interface {
	// Rank returns this member's rank.
	Rank() Rank

	// Size returns the number of ranks.
	Size() int

	// AllGather sends mine to every rank and returns every rank's message,
	// indexed by rank. All ranks call it in the same order, each one call at a
	// time. Messages may differ in length and be empty. mine is not kept, and
	// the result belongs to the caller.
	//
	// If ctx ends first, the error is or wraps a [*MissingError] where the
	// absent ranks are known. After an error, later calls may fail too, but
	// never mix the messages of different rounds.
	AllGather(ctx context.Context, mine []byte) ([][]byte, error)
}

// MissingError reports an exchange that ended before every rank had joined it.
type MissingError struct {
	Ranks []Rank // those that had not come, in rising order
	Err   error  // why the wait ended: the context's error
}

// Error names the missing ranks, with runs shortened as in "ranks 1, 4-7".
func (e *MissingError) Error() string {
	noun := "ranks"
	if len(e.Ranks) == 1 {
		noun = "rank"
	}
	return fmt.Sprintf("%s %s did not join the exchange (check that every rank has started and is still running): %v",
		noun, formatRanks(e.Ranks), e.Err)
}

// Unwrap returns e.Err.
func (e *MissingError) Unwrap() error { return e.Err }

func formatRanks(ranks []Rank) string {
	var runs []string
	for i := 0; i < len(ranks); i++ {
		first := ranks[i]
		for i+1 < len(ranks) && ranks[i+1] == ranks[i]+1 {
			i++
		}
		run := strconv.Itoa(int(first))
		if ranks[i] != first {
			run += "-" + strconv.Itoa(int(ranks[i]))
		}
		runs = append(runs, run)
	}
	return strings.Join(runs, ", ")
}
