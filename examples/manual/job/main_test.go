package main

func Example() {
	main()
	// Output:
	// completed ann in 2026
	// 202 true
}
