package kafka

import (
	"cmp"
	"slices"
	"time"
)

// Stats is a snapshot of a [Consumer].
type Stats struct {
	Name       string
	Running    int           // records with a worker, also those of former partitions
	Queued     int           // records fetched and not started
	OldestWait time.Duration // the longest wait in a backlog or a lane; 0 if none
	Bytes      int           // of the records fetched and not finished

	Handled       uint64 // records that the handler finished
	DeadLettered  uint64 // records that DeadLetter finished
	Failures      uint64 // calls of either that failed
	FailedCommits uint64 // commits that the cluster refused or did not answer
	Replays       uint64 // partitions lost or handed over short of a full drain and commit

	Partitions []PartitionStats // those assigned now, by topic and number
}

// PartitionStats is a snapshot of one assigned partition.
type PartitionStats struct {
	Topic     string
	Partition int32
	Paused    bool
	Records   int   // fetched and not finished
	Committed int64 // the last commit of this assignment; -1 before the first
	Lag       int64 // offsets from the first unfinished one to the log's end at the last fetch

	// Blocker is the record that holds back the commit: nil if all are finished.
	Blocker *Blocker
}

// A Blocker is a partition's first unfinished record. While it waits for a
// worker, only Offset is set.
type Blocker struct {
	Offset   int64
	Key      string
	Running  time.Duration // since its first attempt began
	Failures int           // attempts that have failed
}

// Stats returns a snapshot. Its cost grows with the partitions and workers.
func (c *Consumer) Stats() Stats {
	lanes := c.lanes.Stats()
	c.mu.Lock()
	defer c.mu.Unlock()
	s, now := c.totals, time.Now()
	s.Name, s.Running, s.OldestWait = c.cfg.Name, lanes.Running, lanes.OldestWait
	for _, p := range c.partitions {
		s.Queued += p.records - len(p.running)
		s.Bytes += p.bytes
		if len(p.backlog) > 0 {
			s.OldestWait = max(s.OldestWait, now.Sub(p.backlog[0].fetched))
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
	position, _ := p.offsets.Position()
	if p.offsets.Len() == 0 && len(p.backlog) > 0 {
		position = p.backlog[0].records[0].Offset
	}
	s.Lag = max(p.end-position, 0)
	if p.records == 0 {
		return s
	}
	s.Blocker = &Blocker{Offset: position}
	for t := range p.running {
		if t.offset == position {
			s.Blocker = &Blocker{Offset: position, Key: string(t.key), Running: now.Sub(t.began), Failures: t.failures}
		}
	}
	return s
}
