package kafka

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/telemetry"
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
	// assigned, revoked and lost partitions. The sizes of fetches are upper
	// bounds, which the consumer lowers to keep within MaxBytes.
	Options []kgo.Opt

	// Workers is how many calls of the handler run at once. The default is 64.
	Workers int

	// PerKey is how many records of one key may be in line for a worker. At the
	// next one its partition waits, so a hot key is never left far behind.
	// The default is no bound: a key that waits holds up no other.
	PerKey int

	// MaxRecords and MaxBytes limit what has been fetched and is not finished.
	// Each partition has an even share: it is paused at that share and resumed
	// at half. No record is too large. While memory is plentiful, the fetch that
	// reaches a share is kept whole. The defaults are 50,000 and 64 MiB of keys,
	// values and headers.
	MaxRecords int
	MaxBytes   int

	// Timeout ends the context of one call of the handler or of DeadLetter.
	// The default is 30 s; negative means none.
	Timeout time.Duration

	// Retry says how a failed call is repeated. The record holds no worker
	// meanwhile, and only its key's later records wait for it.
	//
	// With zero Attempts it is repeated until it succeeds, and Max is 30 s by
	// default. While every call fails, only a few are made.
	//
	// A record is given up after a panic, a [retry.Permanent] error, an error that
	// RetryIf declines, or Attempts calls if that is set. Neither an open breaker
	// nor a [retry.Do] that gave up inside the handler is more than a failed call.
	Retry retry.Policy

	// DeadLetter takes a record that was given up, with the handler's error,
	// before the key's next record starts. If it returns nil the record is
	// finished. It is retried like the handler. If it is nil, or is given up too,
	// the consumer stops and the record is not committed.
	DeadLetter func(ctx context.Context, r *kgo.Record, cause error) error

	// CommitInterval is the time between commits. The default is 1 s.
	CommitInterval time.Duration

	// DrainTimeout is how long running handlers get when a partition is revoked
	// or the consumer stops. The commit that follows gets 5 s more. It must be
	// below the client's kgo.RebalanceTimeout, normally 60 s. The default is 10 s.
	DrainTimeout time.Duration

	// Propagator, if not nil, puts the trace from a record's headers into the
	// handler's context. Package otelasync has one. See also [Propagate].
	Propagator telemetry.Propagator
}

// BatchConfig describes the batches of [NewBatch].
type BatchConfig struct {
	// Size is the most records in a batch. The default is 500.
	Size int
	// Bytes is the most bytes of keys, values and headers in a batch. A larger
	// record is a batch of its own. The default is 1 MiB.
	Bytes int
	// Linger is how long after its fetch a record may wait for a batch to fill.
	// With zero or less, a free worker takes what there is, so batches grow
	// only while the workers or the keys are busy.
	Linger time.Duration
}

const (
	// commitGrace is the time after DrainTimeout in which to commit and leave.
	commitGrace = 5 * time.Second
	// maxBackoff is the default Retry.Max of retries without end.
	maxBackoff = 30 * time.Second
)

// withDefaults fills in the zero fields, and panics at an impossible one.
func (cfg Config) withDefaults() Config {
	cfg.Brokers = required("Brokers", cfg.Brokers...)
	cfg.Topics = required("Topics", cfg.Topics...)
	required("Group", cfg.Group)
	cfg.Name = cmp.Or(cfg.Name, cfg.Group)
	cfg.Options = slices.Clone(cfg.Options)
	cfg.Workers = positive("Config.Workers", cfg.Workers, 64)
	positive("Config.PerKey", cfg.PerKey, 0)
	cfg.MaxRecords = positive("Config.MaxRecords", cfg.MaxRecords, 50_000)
	cfg.MaxBytes = positive("Config.MaxBytes", cfg.MaxBytes, 64<<20)
	cfg.Timeout = cmp.Or(cfg.Timeout, 30*time.Second)
	positive("Config.Retry.Attempts", cfg.Retry.Attempts, 0)
	cfg.CommitInterval = positive("Config.CommitInterval", cfg.CommitInterval, time.Second)
	cfg.DrainTimeout = positive("Config.DrainTimeout", cfg.DrainTimeout, 10*time.Second)
	return cfg
}

// policy returns Retry with the consumer's own defaults.
func (cfg Config) policy() retry.Policy {
	p := cfg.Retry
	if p.Attempts == 0 {
		p.Attempts, p.Max = math.MaxInt, cmp.Or(p.Max, maxBackoff)
	}
	return p
}

// slack is the memory beyond MaxBytes that each of two things may take: the
// fetches that the client holds, and those that are kept whole.
func (cfg *Config) slack() int { return cfg.MaxBytes / 8 }

func (cfg BatchConfig) withDefaults() BatchConfig {
	cfg.Size = positive("BatchConfig.Size", cfg.Size, 500)
	cfg.Bytes = positive("BatchConfig.Bytes", cfg.Bytes, 1<<20)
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
		panic(fmt.Sprintf("kafka: %s must not be negative, got %v", field, n))
	}
	return cmp.Or(n, fallback)
}
