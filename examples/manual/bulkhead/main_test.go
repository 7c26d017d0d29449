package main

func Example() {
	main()
	// Output:
	// 120 points
}
