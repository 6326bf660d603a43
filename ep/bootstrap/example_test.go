package bootstrap_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/warpbell/warpbell/ep/bootstrap"
)

func ExampleInProcess() {
	var ranks sync.WaitGroup
	for _, ex := range bootstrap.InProcess(3) {
		ranks.Go(func() {
			all, err := ex.AllGather(context.Background(), fmt.Appendf(nil, "gpu%d", ex.Rank()))
			if err != nil {
				log.Fatal(err)
			}
			if ex.Rank() == 0 {
				fmt.Printf("%s\n", all)
			}
		})
	}
	ranks.Wait()
	// Output: [gpu0 gpu1 gpu2]
}

func ExampleMissingError() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
	defer cancel()

	_, err := bootstrap.InProcess(3)[1].AllGather(ctx, nil) // the others never come
	if missing, ok := errors.AsType[*bootstrap.MissingError](err); ok {
		fmt.Println(missing.Ranks, errors.Is(err, context.DeadlineExceeded))
	}
	// Output: [0 2] true
}
