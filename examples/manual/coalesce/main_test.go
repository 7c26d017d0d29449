package main

func Example() {
	main()
	// Output: user 7 pays 300
}
