// Package fault holds the kinds of error that every asynckit package returns:
// refusals, panics, timeouts and cancellations.
//
// Use it to tell those kinds apart whichever package an error came from, and to
// make your own code report them in the same way. Each package also names the
// types that it returns: bulkhead.RefusedError is this package's [RefusedError].
package fault
