package main

func Example() {
	main()
	// Output: Ann, for request r-1 <nil>
}
