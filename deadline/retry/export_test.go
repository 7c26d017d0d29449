package retry

// Backoff lets the tests sample waits of centuries.
var Backoff = (*Policy).backoff
