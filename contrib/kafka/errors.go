package kafka

import (
	"crypto/tls"
	"errors"
	"io"
	"net"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/asynckit/asynckit/fault"
)

var (
	errDrainTimeout = fault.Timeout("the drain timed out")
	errLost         = fault.Canceled("the partition was lost")
	errNoAnswer     = errors.New("the broker's answer left out the partition")
)

// refused reports whether err is a broker's answer that waiting cannot change.
func refused(err error) bool {
	code, ok := errors.AsType[*kerr.Error](err)
	if !ok {
		return false
	}
	switch code {
	case kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.RebalanceInProgress, kerr.GroupIDNotFound,
		kerr.FencedMemberEpoch, kerr.StaleMemberEpoch, kerr.UnknownServerError:
		return false
	case kerr.GroupMaxSizeReached, kerr.UnreleasedInstanceID: // until another member has gone
		return false
	}
	return !code.Retriable
}

// refusesConnections reports whether a connection failed for a wrong setting,
// such as a password or a certificate, and not because a broker is down.
func refusesConnections(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	return untrusted || notTLS || errors.Is(err, kerr.SaslAuthenticationFailed) ||
		errors.Is(err, kerr.UnsupportedSaslMechanism) || errors.Is(err, kerr.IllegalSaslState)
}

// passes reports whether the client gets over a fetch error by itself. After
// any other, a partition could stand still for ever with the process healthy.
func passes(err error) bool {
	if _, ok := errors.AsType[*kerr.Error](err); ok {
		return !refused(err)
	}
	_, dataLoss := errors.AsType[*kgo.ErrDataLoss](err)
	_, session := errors.AsType[*kgo.ErrGroupSession](err)
	_, network := errors.AsType[net.Error](err)
	return dataLoss || session || network || errors.Is(err, io.EOF)
}

// tooLarge reports whether a commit was refused for the size of its metadata.
func tooLarge(err error) bool {
	return errors.Is(err, kerr.OffsetMetadataTooLarge) || errors.Is(err, kerr.InvalidCommitOffsetSize)
}
