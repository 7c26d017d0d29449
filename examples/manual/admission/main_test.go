package main

func Example() {
	main()
	// Output:
	// 200 OK
	// GET /orders/{id} limited: false
}
