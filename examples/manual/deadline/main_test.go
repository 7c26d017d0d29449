package main

func Example() {
	main()
	// Output:
	// Ada -1
	// deadline: "rewards" exceeded its limit of 50ms
}
