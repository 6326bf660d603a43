package conformance

import "testing"

// Test runs each case as a subtest of t, with DefaultTimeout.
func Test(t *testing.T, cases []Case) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			switch result := runCase(t.Context(), c, DefaultTimeout); result.Outcome {
			case Failed:
				t.Fatalf("%s\nrule: %s", result.Reason, c.Rule)
			case Skipped:
				t.Skip(result.Reason)
			}
		})
	}
}
