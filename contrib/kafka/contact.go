package kafka

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// Some brokers refuse a password by hanging up, but so does one that is being
	// restarted. It counts as a refusal after so many times in a row, over so long.
	loginHangUps    = 3
	loginHangUpTime = 500 * time.Millisecond

	// sessionChecks is how often in a session timeout the coordinator is asked for
	// a sign of life. One such interval is also the margin by which the member
	// stops before the group can give its partitions away.
	sessionChecks = 10
)

// A contact follows the client's traffic through its hooks, for two things that
// the client retries without end and never reports: a login that is refused, and
// a coordinator that has not been heard for a whole session.
type contact struct {
	c *Consumer

	mu          sync.Mutex
	heartbeat   time.Time // when the last heartbeat was sent that got any answer
	confirmed   time.Time // when the coordinator was last asked and knew the group
	inJoin      bool      // a join or sync is pending, during which no heartbeats are sent
	connectErr  error     // the last failure to connect
	hangUps     int
	firstHangUp time.Time
}

func (k *contact) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	k.mu.Lock()
	if err != nil {
		k.connectErr = err
	}
	if !errors.Is(err, io.EOF) {
		k.hangUps = 0
	}
	k.mu.Unlock()
	if refusesConnections(err) {
		k.c.fail(fmt.Errorf("kafka: cannot connect: %w", err))
	}
}

func (k *contact) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, err error) {
	if key := kmsg.Key(key); err == nil && (key == kmsg.JoinGroup || key == kmsg.SyncGroup) {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.inJoin = true
	}
}

func (k *contact) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch err := e2e.Err(); kmsg.Key(key) {
	case kmsg.Heartbeat, kmsg.ConsumerGroupHeartbeat:
		if err == nil {
			k.heartbeat = time.Now().Add(-e2e.DurationE2E())
		}
	case kmsg.JoinGroup, kmsg.SyncGroup:
		if k.inJoin = false; err == nil {
			k.heartbeat = time.Now()
		}
	case kmsg.SASLAuthenticate:
		if !errors.Is(err, io.EOF) {
			return
		}
		if k.hangUps++; k.hangUps == 1 {
			k.firstHangUp = time.Now()
		}
		if k.hangUps >= loginHangUps && time.Since(k.firstHangUp) >= loginHangUpTime {
			k.c.fail(fmt.Errorf("kafka: cannot connect: the broker hangs up at every login: %w", kerr.SaslAuthenticationFailed))
		}
	}
}

// joined notes that the coordinator has just given the member an assignment.
func (k *contact) joined() { k.confirm(time.Now()) }

func (k *contact) confirm(at time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if at.After(k.confirmed) {
		k.confirmed = at
	}
}

func (k *contact) joining() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.inJoin
}

// silence returns for how long the member cannot be sure that it has a session.
func (k *contact) silence() time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.inJoin {
		return time.Since(k.confirmed)
	}
	return max(time.Since(k.confirmed), time.Since(k.heartbeat))
}

// isConnectErr reports whether err is the last failure to connect, or one like it.
// A user's dialer may return errors of any type.
func (k *contact) isConnectErr(err error) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.connectErr != nil && strings.Contains(err.Error(), k.connectErr.Error())
}

// watchSession gives up the partitions shortly before a silent coordinator would
// give them to another member.
func (m *member) watchSession(ctx context.Context) {
	session := option[time.Duration](m.Client, kgo.SessionTimeout)
	limit := session - session/sessionChecks
	for wait := limit; sleep(ctx, wait); {
		if len(m.c.owned()) == 0 {
			wait = session / sessionChecks
		} else if wait = limit - m.contact.silence(); wait <= 0 {
			m.disowned(fmt.Errorf("the group's coordinator has not answered for %v", limit))
			wait = limit
		}
	}
}

// askCoordinator keeps asking the coordinator whether it knows this member. A
// hook sees that a heartbeat was answered, but not that the answer was an error.
func (m *member) askCoordinator(ctx context.Context) {
	interval := option[time.Duration](m.Client, kgo.SessionTimeout) / sessionChecks
	for sleep(ctx, interval) {
		if len(m.c.owned()) == 0 {
			continue
		}
		id, epoch := m.GroupMetadata()
		group := kmsg.NewOffsetFetchRequestGroup()
		group.Group, group.MemberID, group.MemberEpoch = m.c.cfg.Group, &id, epoch
		group.Topics = []kmsg.OffsetFetchRequestGroupTopic{} // nil would ask for every offset
		req := kmsg.NewPtrOffsetFetchRequest()
		req.Groups = append(req.Groups, group)
		asked := time.Now()
		resp, err := req.RequestWith(ctx, m)
		if err == nil {
			err = kerr.ErrorForCode(resp.ErrorCode)
		}
		if err == nil || errors.Is(err, kerr.StaleMemberEpoch) {
			m.contact.confirm(asked)
		} else if now, _ := m.GroupMetadata(); errors.Is(err, kerr.UnknownMemberID) && now == id {
			m.disowned(err)
		}
	}
}

// disowned gives up the partitions, if they are still this member's.
func (m *member) disowned(why error) {
	c, ours := m.c, false
	c.mu.Lock()
	for _, p := range c.partitions {
		ours = ours || p.client == client(m)
	}
	if ours {
		c.disownLocked()
	}
	c.mu.Unlock()
	if ours {
		c.log(slog.LevelError, "stopped handling, and will join the group again", "error", why)
	}
}
