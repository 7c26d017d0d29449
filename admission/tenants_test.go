package admission_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/admission"
)

func of(tenant string) context.Context { return admission.WithTenant(background, tenant) }

func TestTenantsTakeTurnsWithinAPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, held := occupied(t, admission.Config{}, 0)
		a1, a2, a3 := start(admission.WithRoute(of("a"), "x"), c), start(admission.WithRoute(of("a"), "y"), c), start(admission.WithRoute(of("a"), "x"), c)
		b1, b2, none := start(of("b"), c), start(of("b"), c), start(background, c)
		high := start(admission.WithPriority(of("a"), admission.High), c)
		served(t, held, high, a1, b1, none, a2, b2, a3)
	})
}

func TestAFullQueueShedsFromTheLargestTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, held := occupied(t, admission.Config{MaxQueue: 4}, 0)
		b1, a1, a2, a3 := start(of("b"), c), start(of("a"), c), start(of("a"), c), start(of("a"), c)
		refusal(t, start(of("a"), c).wait(), admission.ErrOverloaded)
		c1 := start(of("c"), c)
		refusal(t, a3.wait(), admission.ErrOverloaded)
		refusal(t, start(of("b"), c).wait(), admission.ErrOverloaded) // it would be as large
		d1 := start(of("d"), c)
		refusal(t, a2.wait(), admission.ErrOverloaded)
		refusal(t, start(of("e"), c).wait(), admission.ErrOverloaded) // all are equal
		served(t, held, b1, a1, c1, d1)
	})
}

func TestAFloodingTenantCostsAQuietOneNothing(t *testing.T) {
	withService(t, 4, func(t *testing.T, s *service) {
		flood := work{takes: 20 * ms, tenant: "flood"}
		s.Go(func() { s.offer(1000, 6*time.Second, flood) })
		time.Sleep(2 * time.Second)
		for range 50 {
			ticket, err := s.Admit(of("quiet"))
			assert.NoError(t, err)
			time.Sleep(20 * ms)
			ticket.Release()
		}
	})
}

func TestSetLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, held := occupied(t, admission.Config{}, 0)
		assert.Panics(t, func() { c.SetLimit(-1) })
		first, second := start(background, c), start(admission.WithRoute(background, "x"), c)
		c.SetLimit(2)
		assert.True(t, first.admitted() && second.waiting())
		c.SetLimit(1)
		held.Release()
		assert.True(t, second.waiting())
		assert.Equal(t, 1, c.Stats().Limit)
		c.SetLimit(0)
		assert.True(t, second.admitted())
		assert.Equal(t, unlimited, c.Stats().Limit)
	})
}

func TestSetLimitInAnOverload(t *testing.T) {
	withService(t, 4, func(t *testing.T, s *service) {
		s.offer(600, 3*time.Second, quick)
		s.SetLimit(2)
		assert.InDelta(t, 100, s.offer(600, 2*time.Second, quick), 10)
		s.SetLimit(0)
		s.offer(600, 3*time.Second, quick)
		assert.Greater(t, s.offer(600, 2*time.Second, quick), 190.0)
		between(t, 4, 10, s.Stats().Limit)
	})
}

func TestPriorityAsText(t *testing.T) {
	var p admission.Priority
	assert.NoError(t, p.UnmarshalText([]byte(" High")))
	text, err := p.MarshalText()
	assert.Equal(t, []any{"high", nil}, []any{string(text), err})
	assert.ErrorContains(t, p.UnmarshalText([]byte("urgent")), `"urgent"`)
}
