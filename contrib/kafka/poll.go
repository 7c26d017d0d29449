package kafka

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// poll files fetched records under their partitions until ctx ends.
func (c *Consumer) poll(ctx context.Context, client *kgo.Client) {
	defer client.AllowRebalance()
	for {
		fetches := client.PollFetches(ctx)
		if ctx.Err() != nil {
			return
		}
		fetches.EachPartition(func(f kgo.FetchTopicPartition) {
			id := topicPartition{f.Topic, f.Partition}
			c.fetched(id, f.Records, f.HighWatermark)
			if f.Err != nil {
				c.fetchFailed(id, f.Err)
			}
		})
		client.AllowRebalance()
	}
}

func (c *Consumer) fetchFailed(id topicPartition, err error) {
	lasting := !passes(err)
	if id.topic != "" {
		err = fmt.Errorf("%v: %w", id, err)
	}
	if lasting {
		c.fail(fmt.Errorf("kafka: cannot consume: %w", err))
		return
	}
	c.log(slog.LevelError, "consuming was interrupted", "error", err)
}

// passes reports whether the client gets over a fetch error by itself. After
// any other, a partition could stand still for ever with the process healthy.
func passes(err error) bool {
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		switch code {
		case kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.RebalanceInProgress,
			kerr.FencedMemberEpoch, kerr.StaleMemberEpoch, kerr.UnknownServerError:
			return true
		case kerr.UnknownTopicID: // the topic was made anew, which only a new client can follow
			return false
		}
		return code.Retriable
	}
	_, dataLoss := errors.AsType[*kgo.ErrDataLoss](err)
	_, session := errors.AsType[*kgo.ErrGroupSession](err)
	_, network := errors.AsType[net.Error](err)
	return dataLoss || session || network || errors.Is(err, io.EOF)
}
