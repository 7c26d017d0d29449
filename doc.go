// Package asynckit is a set of small, independent concurrency packages for
// backend services. This package holds no code: import the one you need.
//
//   - future: typed futures whose timeouts and cancellations stop the work
//   - future/asynchttp: HTTP handlers that answer exactly once and on time
//   - future/job: the 202 job resource, with idempotency keys
//   - future/parallel: bounded maps and ordered streams
//   - guard: one winner among a result, a timeout and a disconnect
//   - bulkhead: a fair semaphore and a bounded worker pool
//   - bulkhead/dependency: a limit, timeout, breaker, retries and hedging as one value
//   - keyed: tasks in order per key, in parallel across keys
//   - keyed/coalesce: one call for many callers, and lookups in batches
//   - admission: load shedding that finds a service's capacity by itself
//   - admission/breaker: a circuit breaker
//   - deadline: named time limits, and fan-out within a budget
//   - deadline/retry: backoff, retry budgets and hedging
//   - mdc: log fields that travel with the context
//   - shutdown: graceful shutdown in phases, within one grace period
//   - fault and fault/problem: the errors that they share, and their HTTP form
//   - telemetry: the interfaces through which contrib/otel meets the other modules
//
// The rules that all of them follow are in docs/architecture.md.
package asynckit
