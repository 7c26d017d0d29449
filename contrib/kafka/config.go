package kafka

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/asynckit/asynckit/deadline/retry"
)

// Config describes a [Consumer]. Brokers, Group and Topics are required.
type Config struct {
	// Name labels the consumer in logs, profiles and [Stats]. The default is Group.
	Name string

	Brokers []string // host:port of some of the cluster's brokers
	Group   string   // the consumer group to join
	Topics  []string // the topics to consume

	// Options are more settings for the client, such as TLS, SASL, hooks and
	// balancers. They may replace the consumer's three defaults: only committed
	// transactions are read, a fetch waits 250 ms, and warnings go to slog.
	//
	// They cannot change what is committed. Run refuses the options that commit
	// by themselves, and replaces kgo.WithContext and the callbacks for
	// assigned, revoked and lost partitions.
	Options []kgo.Opt

	// Workers is how many records are handled at once. The default is 64.
	Workers int

	// PerKey is how many records of one key may be in line for a worker. At the
	// next one its partition waits, so a hot key is never left far behind, and
	// a drain lasts at most about 2*PerKey calls of the handler. The default is 64.
	PerKey int

	// MaxRecords and MaxBytes limit what has been fetched and is not finished.
	// Each partition has an even share: it is paused at that share and resumed
	// at half. The fetch that reaches the share is kept whole, so no record is
	// too large. The defaults are 50,000 and 64 MiB of keys, values and headers.
	MaxRecords int
	MaxBytes   int

	// Timeout ends the context of one call of the handler or of DeadLetter.
	// The default is 30 s; negative means none.
	Timeout time.Duration

	// Retry says how a failed call is repeated: by default, 3 attempts in all.
	// The record keeps its worker meanwhile, and its key's later records wait.
	// As in [retry.Do], a panic or a [retry.Permanent] error ends the retries.
	Retry retry.Policy

	// DeadLetter takes a record whose retries have ended, with the handler's
	// error, before the key's next record starts. If it returns nil the record
	// is finished. It is retried like the handler. If it is nil, or fails too,
	// the consumer stops and the record is not committed.
	DeadLetter func(ctx context.Context, r *kgo.Record, cause error) error

	// CommitInterval is the time between commits. The default is 1 s.
	CommitInterval time.Duration

	// DrainTimeout is how long handlers get when a partition is revoked or the
	// consumer stops. The commit that follows gets 5 s more. It must be below
	// the client's kgo.RebalanceTimeout, normally 60 s. The default is 10 s.
	DrainTimeout time.Duration
}

// commitGrace is the time after DrainTimeout in which to commit and leave.
const commitGrace = 5 * time.Second

// withDefaults fills in the zero fields, and panics at an impossible one.
func (cfg Config) withDefaults() Config {
	cfg.Brokers = required("Brokers", cfg.Brokers...)
	cfg.Topics = required("Topics", cfg.Topics...)
	required("Group", cfg.Group)
	cfg.Name = cmp.Or(cfg.Name, cfg.Group)
	cfg.Options = slices.Clone(cfg.Options)
	cfg.Workers = positive("Workers", cfg.Workers, 64)
	cfg.PerKey = positive("PerKey", cfg.PerKey, 64)
	cfg.MaxRecords = positive("MaxRecords", cfg.MaxRecords, 50_000)
	cfg.MaxBytes = positive("MaxBytes", cfg.MaxBytes, 64<<20)
	cfg.Timeout = cmp.Or(cfg.Timeout, 30*time.Second)
	positive("Retry.Attempts", cfg.Retry.Attempts, 0)
	cfg.CommitInterval = positive("CommitInterval", cfg.CommitInterval, time.Second)
	cfg.DrainTimeout = positive("DrainTimeout", cfg.DrainTimeout, 10*time.Second)
	return cfg
}

// required returns the names without the spaces and blanks that splitting a
// setting at its commas leaves.
func required(field string, names ...string) []string {
	trimmed := strings.Fields(strings.Join(names, " "))
	if len(trimmed) == 0 {
		panic("kafka: Config." + field + " is empty")
	}
	return trimmed
}

func positive[N int | time.Duration](field string, n, fallback N) N {
	if n < 0 {
		panic(fmt.Sprintf("kafka: Config.%s must not be negative, got %v", field, n))
	}
	return cmp.Or(n, fallback)
}

// options returns the client's settings. A later one replaces an earlier one.
func (c *Consumer) options() []kgo.Opt {
	defaults := []kgo.Opt{
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		// A resumed partition waits for the fetch that is under way.
		kgo.FetchMaxWait(250 * time.Millisecond),
		kgo.WithLogger(clientLog{c}),
	}
	fixed := []kgo.Opt{
		kgo.WithContext(c.life),
		kgo.SeedBrokers(c.cfg.Brokers...),
		kgo.ConsumerGroup(c.cfg.Group),
		kgo.ConsumeTopics(c.cfg.Topics...),
		kgo.DisableAutoCommit(),
		// Without its marker, a commit would stop short of a transaction's end.
		kgo.KeepControlRecords(),
		// Records polled under one assignment must not be filed under the next.
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(func(_ context.Context, cl *kgo.Client, added map[string][]int32) { c.assigned(cl, added) }),
		kgo.OnPartitionsRevoked(func(_ context.Context, _ *kgo.Client, gone map[string][]int32) { c.revoked(gone) }),
		kgo.OnPartitionsLost(func(context.Context, *kgo.Client, map[string][]int32) { c.lost() }),
	}
	return slices.Concat(defaults, c.cfg.Options, fixed)
}

// clientLog passes on the client's warnings, which are the only sign of a
// broker that cannot be reached.
type clientLog struct{ c *Consumer }

func (clientLog) Level() kgo.LogLevel { return kgo.LogLevelWarn }

func (l clientLog) Log(_ kgo.LogLevel, msg string, args ...any) {
	l.c.log(slog.LevelWarn, msg, args...)
}
