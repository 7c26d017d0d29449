package main

func Example() {
	main()
	// Output: level=INFO msg=loaded request_id=r-1 account=7 rows=3
}
