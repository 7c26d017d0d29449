package main

func Example() {
	main()
	// Output:
	// 200 OK 9.99 <nil> after 2 requests
}
