package main

func Example() {
	main()
	// Output:
	// unsubscribed
	// guard: timed out
	// too late: 9.99
}
