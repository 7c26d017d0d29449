package kafka

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/asynckit/asynckit/telemetry"
)

// Stats is a snapshot of a [Consumer].
type Stats struct {
	Name       string
	Running    int           // records with a worker, also those of former partitions
	Queued     int           // records fetched, unfinished and without a worker
	Failing    int           // records that were in a failed call and are not finished
	OldestWait time.Duration // since the oldest queued record was fetched; 0 if none
	Bytes      int           // of the records fetched and not finished

	Handled       uint64 // records that the handler finished
	DeadLettered  uint64 // records that DeadLetter finished
	Skipped       uint64 // records that an earlier owner had finished above its commit
	Expired       uint64 // offsets that retention removed before they were handled
	Failures      uint64 // calls of the handler or of DeadLetter that failed
	FailedCommits uint64 // commits that the cluster refused or did not answer
	Replays       uint64 // partitions lost, or handed over with records that the next owner repeats

	Partitions []PartitionStats // those assigned now, by topic and number
}

// PartitionStats is a snapshot of one assigned partition.
type PartitionStats struct {
	Topic     string
	Partition int32
	Paused    bool
	Records   int   // fetched and not finished
	Committed int64 // the last commit of this assignment; -1 before the first
	Lag       int64 // offsets from the first unfinished one to the log's end, also while paused

	// Blocker is the record that holds back the commit: nil if all are finished.
	Blocker *Blocker
}

// A Blocker is a partition's first unfinished record. Until it has started, only
// Offset is set.
type Blocker struct {
	Offset   int64
	Key      string
	Running  time.Duration // since its first attempt began
	Failures int           // attempts that have failed
}

// Stats returns a snapshot. Its cost grows with the partitions and the running records.
func (c *Consumer) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, now := c.totals, time.Now()
	s.Name, s.Running, s.Failing = c.cfg.Name, c.running, c.failingLocked()
	for _, p := range c.partitions {
		s.Queued += p.records - p.started
		s.Bytes += p.bytes
		it := p.first
		for it != nil && it.worker != nil {
			it = it.next
		}
		if it != nil {
			s.OldestWait = max(s.OldestWait, now.Sub(it.fetched))
		}
		s.Partitions = append(s.Partitions, p.statsLocked(now))
	}
	slices.SortFunc(s.Partitions, func(a, b PartitionStats) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return s
}

func (p *partition) statsLocked(now time.Time) PartitionStats {
	s := PartitionStats{Topic: p.topic, Partition: p.number, Paused: p.paused, Records: p.records, Committed: p.committed}
	if position := p.position(); position >= 0 {
		s.Lag = max(p.logEnd-position, 0)
	}
	switch it := p.first; {
	case it == nil:
	case it.failure != nil:
		s.Blocker = &Blocker{Offset: it.offset, Key: string(it.key), Running: now.Sub(it.failure.began), Failures: it.failure.calls}
	case it.worker != nil:
		s.Blocker = &Blocker{Offset: it.offset, Key: string(it.key), Running: now.Sub(it.worker.began)}
	default:
		s.Blocker = &Blocker{Offset: it.offset}
	}
	return s
}

// Metrics returns [Consumer.Stats] as named metrics, which makes the consumer a
// [telemetry.Source]: pass it to otelasync.ObserveSource.
func (c *Consumer) Metrics() telemetry.Snapshot {
	s := c.Stats()
	lag := telemetry.Metric{Name: "lag", Unit: "{offset}", Type: telemetry.Level,
		Description: "Offsets from a partition's first unfinished record to the end of its log."}
	paused := telemetry.Metric{Name: "paused", Unit: "{partition}", Type: telemetry.Level,
		Description: "1 while a partition is not fetched because it has used its share of the limits."}
	blocked := telemetry.Metric{Name: "blocked", Unit: "s", Type: telemetry.Gauge,
		Description: "Time since a partition's first unfinished record first started."}
	for _, p := range s.Partitions {
		labels := map[string]string{"topic": p.Topic, "partition": strconv.Itoa(int(p.Partition))}
		var isPaused, seconds float64
		if p.Paused {
			isPaused = 1
		}
		if p.Blocker != nil {
			seconds = p.Blocker.Running.Seconds()
		}
		lag.Points = append(lag.Points, telemetry.Point{Value: float64(p.Lag), Labels: labels})
		paused.Points = append(paused.Points, telemetry.Point{Value: isPaused, Labels: labels})
		blocked.Points = append(blocked.Points, telemetry.Point{Value: seconds, Labels: labels})
	}
	return telemetry.Snapshot{Kind: "kafka", Name: s.Name, Metrics: []telemetry.Metric{
		telemetry.Single(telemetry.Level, "running", "{record}", "Records that a worker has.", float64(s.Running)),
		telemetry.Single(telemetry.Level, "queued", "{record}", "Records that are fetched and wait.", float64(s.Queued)),
		telemetry.Single(telemetry.Level, "failing", "{record}", "Records that have failed and are not finished.", float64(s.Failing)),
		telemetry.Single(telemetry.Level, "bytes", "By", "Size of the records that are fetched and not finished.", float64(s.Bytes)),
		telemetry.Single(telemetry.Level, "partitions", "{partition}", "Partitions that are assigned.", float64(len(s.Partitions))),
		telemetry.Single(telemetry.Gauge, "oldest_wait", "s", "Time since the oldest queued record was fetched.", s.OldestWait.Seconds()),
		telemetry.Single(telemetry.Total, "handled", "{record}", "Records that the handler finished.", float64(s.Handled)),
		telemetry.Single(telemetry.Total, "dead_lettered", "{record}", "Records that the dead letter finished.", float64(s.DeadLettered)),
		telemetry.Single(telemetry.Total, "skipped", "{record}", "Records that an earlier owner had finished.", float64(s.Skipped)),
		telemetry.Single(telemetry.Total, "expired", "{offset}", "Offsets that retention removed before they were handled.", float64(s.Expired)),
		telemetry.Single(telemetry.Total, "failures", "{call}", "Calls of the handler or the dead letter that failed.", float64(s.Failures)),
		telemetry.Single(telemetry.Total, "failed_commits", "{commit}", "Commits that were refused or not answered.", float64(s.FailedCommits)),
		telemetry.Single(telemetry.Total, "replays", "{partition}", "Partitions given up with records that the next owner repeats.", float64(s.Replays)),
		lag, paused, blocked,
	}}
}
