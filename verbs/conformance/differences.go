package conformance

// difference is a case that a driver is known to fail, and what the driver does instead.
type difference struct{ name, reason string }

// differences are by DeviceInfo.Driver. Such a case still runs: if it fails, it is reported as skipped, with the reason.
var differences = map[string][]difference{
	"rxe": {},
}
