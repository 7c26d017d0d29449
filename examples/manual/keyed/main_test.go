package main

func Example() {
	main()
	// Output: [100 -30 7] [5 10]
}
