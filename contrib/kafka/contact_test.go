package kafka_test

import (
	"context"
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/asynckit/asynckit/contrib/kafka"
)

func TestAMemberThatIsCutOffStopsAndComesBack(t *testing.T) {
	t.Parallel()
	refuse := func(err *kerr.Error) func(*cluster, *cable) func() {
		return func(c *cluster, _ *cable) func() {
			return c.Fault(
				kfake.Fault{Keys: []kmsg.Key{kmsg.ConsumerGroupHeartbeat}, Err: kerr.CoordinatorLoadInProgress, Count: -1},
				kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetFetch}, Err: err, Count: -1},
			).Remove
		}
	}
	for name, cutOff := range map[string]func(*cluster, *cable) (mend func()){
		"by the network": func(_ *cluster, wire *cable) func() {
			wire.cut(true)
			return func() { wire.cut(false) }
		},
		"by a coordinator that answers with errors": refuse(kerr.CoordinatorLoadInProgress),
		"and then forgotten":                        refuse(kerr.UnknownMemberID),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 1, nil, kfake.BrokerConfigs(map[string]string{
				"group.consumer.heartbeat.interval.ms": "100", "group.consumer.session.timeout.ms": "3000",
			}))
			c.produce(c.admin, 0, "aa")
			var wire cable
			var y tally
			var mended atomic.Bool
			began := make(chan context.Context, 100)
			cfg := kafka.Config{Timeout: -1, CommitInterval: often, Options: []kgo.Opt{
				wire.option(), kgo.ServerSideBalancer(), kgo.SessionTimeout(3 * time.Second), kgo.MetadataMinAge(100 * time.Millisecond),
			}}
			m := c.join(cfg, func(ctx context.Context, r *kgo.Record) error {
				if mended.Load() {
					return y.handle(ctx, r)
				}
				began <- ctx
				<-ctx.Done()
				return nil
			})
			ctx := <-began
			mend := cutOff(c, &wire)
			c.await("the handler's cancellation", func() bool { return ctx.Err() != nil })
			c.await("the loss", func() bool { return m.Stats().Replays > 0 })
			assert.Empty(t, began)

			mended.Store(true)
			mend()
			c.await("the log's end", func() bool { return c.committed() == 2 })
			assert.Equal(t, []int64{0, 1}, y.all())
			require.NoError(t, m.stop())
		})
	}
}

func TestAMemberInContactKeepsItsPartitions(t *testing.T) {
	t.Parallel()
	for name, opts := range protocols {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := anyCluster(t, 1)
			c.produce(c.admin, 0, "a")
			const session = 6 * time.Second
			m := c.join(kafka.Config{Options: append([]kgo.Opt{kgo.SessionTimeout(session)}, opts...)}, func(ctx context.Context, _ *kgo.Record) error {
				select {
				case <-ctx.Done():
				case <-time.After(session):
				}
				return nil
			})
			c.await("an outcome", func() bool { s := m.Stats(); return s.Handled+s.Replays > 0 })
			assert.Zero(t, m.Stats().Replays)
		})
	}
}

func TestARefusedLoginStopsTheConsumer(t *testing.T) {
	t.Parallel()
	for name, code := range map[string]*kerr.Error{"by hanging up": nil, "with an error": kerr.SaslAuthenticationFailed} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 1, nil, kfake.EnableSASL(), kfake.Superuser("PLAIN", "user", "right"))
			c.ControlKey(kmsg.SASLAuthenticate.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
				resp := req.ResponseKind().(*kmsg.SASLAuthenticateResponse)
				resp.ErrorCode = kerr.SaslAuthenticationFailed.Code
				return resp, nil, code != nil
			})
			login := kgo.SASL(plain.Auth{User: "user", Pass: "wrong"}.AsMechanism())
			assert.ErrorIs(t, c.join(kafka.Config{Options: []kgo.Opt{login}}, new(tally).handle).wait(), kerr.SaslAuthenticationFailed)
		})
	}
}

func TestOneHangUpDuringALoginIsWaitedOut(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, nil, kfake.EnableSASL(), kfake.Superuser("PLAIN", "user", "right"))
	login := kgo.SASL(plain.Auth{User: "user", Pass: "right"}.AsMechanism())
	c.admin = c.client(login)
	c.produce(c.admin, 0, "a")
	c.ControlKey(kmsg.SASLAuthenticate.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) { return nil, errDown, true })
	var y tally
	m := c.join(kafka.Config{Options: []kgo.Opt{login}}, y.handle)
	c.await("the record", func() bool { return y.count() == 1 })
	require.NoError(t, m.stop())
}

func TestAnUntrustedCertificateStopsTheConsumer(t *testing.T) {
	t.Parallel()
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	c := &cluster{t: t, brokers: []string{server.Listener.Addr().String()}, topic: "t", group: "g"}
	err := c.join(kafka.Config{Options: []kgo.Opt{kgo.DialTLS()}}, new(tally).handle).wait()
	assert.ErrorAs(t, err, new(*tls.CertificateVerificationError))
}

func TestAMissingCommitStopsAConsumerThatNeedsOne(t *testing.T) {
	t.Parallel()
	c := anyCluster(t, 1)
	cfg := kafka.Config{Options: []kgo.Opt{kgo.ConsumeStartOffset(kgo.NewOffset().AtCommitted())}}
	assert.ErrorContains(t, c.join(cfg, new(tally).handle).wait(), "cannot consume")
}
