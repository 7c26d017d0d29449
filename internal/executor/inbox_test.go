package executor

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestInboxGivesRoomOnce(t *testing.T) {
	var accepted []int
	b := &Inbox[int]{Room: func() int { return 3 }, Accept: func(n int) { accepted = append(accepted, n) }}
	assert.False(t, b.Put(0))
	b.open()
	assert.True(t, b.Put(1) && b.Put(2))
	b.collect(false)
	assert.True(t, b.Put(3))
	assert.False(t, b.Put(4))
	b.collect(true)
	assert.Equal(t, []int{1, 2, 3}, accepted)
}
