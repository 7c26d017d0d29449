package main

func Example() {
	main()
	// Output:
	// balance 42 after 3 calls
}
