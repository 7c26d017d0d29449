package testkit

import (
	"runtime/debug"
	"slices"
	"testing"
)

// Instrumented reports whether the race detector or coverage slows this build.
func Instrumented() bool {
	info, ok := debug.ReadBuildInfo()
	return testing.CoverMode() != "" || ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
