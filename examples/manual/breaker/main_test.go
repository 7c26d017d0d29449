package main

func Example() {
	main()
	// Output:
	// call 21 was not made: breaker: open ("ledger")
}
