// Package histories holds only a test. It plays random histories of edits, node
// changes, faults and crashes against the GCE controller, on virtual time.
//
// The controller, the stock service controller, the informers and the Compute
// client are the real ones. The cloud and the API server are fakes. The checks
// judge by the Services and the cloud alone, and share no code with the product.
//
// The seed is fixed. To explore, run:
//
//	go test ./provider/gce/internal/histories -rapid.seed=0 -rapid.checks=10000 -timeout=0
//
// A seed replays a history's moves, but goroutines that wake at the same instant
// may run in another order. So a failure prints the journal of the run that failed.
package histories
