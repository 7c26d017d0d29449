package main

import "slices"

// A headline is a case that a user would ask about, with its description for one.
type headline struct{ name, work string }

// headlines are the rows of the benchmark page and its chart, in the page's order.
// They are chosen by subject and not by result. All other cases are in the appendix.
var headlines = []headline{
	{"admission/middleware", "Admit an HTTP request"},
	{"admission/refuse", "Refuse a request"},
	{"asynchttp/Func", "Answer a GET under a timeout, over loopback"},
	{"grpc/call", "A protected gRPC call over loopback"},
	{"mdc/line", "Log a line with a request's fields"},
	{"bulkhead/do", "Call a function under a permit"},
	{"dependency/query", "Call through a limit, timeout, breaker and retry"},
	{"dependency/transport", "Send a GET through a limit, timeout, breaker and retry"},
	{"dependency/transport-retry", "Send a protected GET, beside a client that only retries"},
	{"dependency/hedge", "Latency of a hedged call with a heavy tail"},
	{"future/chain", "A chain of 10 future stages"},
	{"future/all", "Wait for 4 empty futures"},
	{"parallel/map/1us", "Map an item of 1 µs"},
	{"parallel/slow-tail", "Stream in order when 2% of calls are slow"},
	{"coalesce/latency/rate=1000", "Latency of a batched lookup, at 1,000 a second"},
	{"bulkhead/pool/1us", "Run a task of 1 µs on a pool"},
	{"keyed/uniform/1us", "Run a task of 1 µs in order by key"},
	{"job/submit", "Submit a job in memory, with a key"},
	{"job/durable submit", "Submit a durable job"},
	{"job/durable run", "Run a durable job"},
	{"kafka/consume-beside-lanes", "A Kafka record with a 5 ms handler"},
	{"kafka/into-postgres-beside-loop", "A Kafka record into PostgreSQL, in batches"},
}

func isHeadline(name string) bool {
	return slices.ContainsFunc(headlines, func(h headline) bool { return h.name == name })
}

// headlineRows returns the measured headlines in order, with the page's descriptions.
func headlineRows(rows []row) (chosen []row) {
	for _, h := range headlines {
		if i := slices.IndexFunc(rows, func(r row) bool { return r.Name == h.name }); i >= 0 {
			r := rows[i]
			r.What = h.work
			chosen = append(chosen, r)
		}
	}
	return chosen
}
