package kafka

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestASessionNeedsBothHeartbeatsAndConfirmations(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var k contact
		beat := func(err error) {
			k.OnBrokerE2E(kgo.BrokerMetadata{}, kmsg.Heartbeat.Int16(), kgo.BrokerE2E{ReadErr: err})
		}
		k.joined()
		time.Sleep(time.Second)
		beat(nil)
		assert.Equal(t, time.Second, k.silence(), "the heartbeat's answer may have been an error")

		time.Sleep(2 * time.Second)
		k.confirm(time.Now())
		beat(errBoom)
		assert.Equal(t, 2*time.Second, k.silence(), "only a heartbeat renews the session")

		k.OnBrokerWrite(kgo.BrokerMetadata{}, kmsg.JoinGroup.Int16(), 0, 0, 0, nil)
		assert.Zero(t, k.silence(), "none is sent during a join")
	})
}
