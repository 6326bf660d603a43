package conformance_test

import (
	"context"
	"fmt"
	"log"
	"regexp"

	"github.com/warpbell/warpbell/verbs"
	"github.com/warpbell/warpbell/verbs/conformance"
	"github.com/warpbell/warpbell/verbs/soft"
)

// Part of the suite runs on a device, with a case of the caller's own.
func Example() {
	cases := conformance.Cases(func() (verbs.Device, error) { return soft.Open(soft.Options{}) })
	cases = append(cases, conformance.Case{
		Name: "atomic/misaligned-on-gpu",
		Rule: "A misaligned atomic on a GPU's memory fails.",
		Run:  func(context.Context) error { return conformance.Skip("there is no GPU") },
	})
	report, err := conformance.Run(context.Background(), cases, conformance.Options{Filter: regexp.MustCompile("misaligned")})
	if err != nil {
		log.Fatal(err)
	}
	for _, result := range report.Cases {
		fmt.Println(result.Name, result.Outcome)
	}
	// Output:
	// atomic/misaligned passed
	// atomic/misaligned-on-gpu skipped
}
