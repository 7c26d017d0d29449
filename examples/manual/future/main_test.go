package main

func Example() {
	main()
	// Output: Ada has 0 points
}
