package main

import (
	"os"
	"testing"

	"go.uber.org/goleak"
)

// asService makes the test binary run main, so that tests can start real processes.
const asService = "PAYOUTS_TEST_AS_SERVICE"

func TestMain(m *testing.M) {
	if os.Getenv(asService) == "" {
		goleak.VerifyTestMain(m)
	}
	go func() {
		_, _ = os.Stdin.Read(make([]byte, 1)) // until the test's process is gone
		os.Exit(3)
	}()
	main()
}
