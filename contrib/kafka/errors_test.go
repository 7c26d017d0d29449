package kafka

import (
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestWhichFetchErrorsPass(t *testing.T) {
	for err, want := range map[error]bool{
		&kgo.ErrDataLoss{}: true,
		&kgo.ErrGroupSession{Err: kerr.UnknownMemberID}:  true,
		&kgo.ErrGroupSession{Err: errBoom}:               true,
		&net.OpError{Op: "dial", Err: errBoom}:           true,
		io.EOF:                                           true,
		kerr.NotLeaderForPartition:                       true,
		&kgo.ErrGroupSession{Err: kerr.FencedInstanceID}: false,
		kerr.SaslAuthenticationFailed:                    false,
		kerr.OffsetOutOfRange:                            false,
		kerr.GroupMaxSizeReached:                         true,
		&kgo.ErrDecompressTooLarge{}:                     false,
		errBoom:                                          false,
	} {
		assert.Equal(t, want, passes(err), "%v", err)
	}
}
