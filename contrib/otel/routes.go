package otelasync

import (
	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/telemetry"
)

const routeKey = "asynckit.route"

// routeMetrics returns the figures of an admission controller's routes.
//
// A client chooses the routes that are made from paths, so labelling those would
// let it create any number of time series. They share one series with no route
// label, and only in the metrics that can be added up.
func routeMetrics(routes []admission.RouteStats) []telemetry.Metric {
	var (
		active   = telemetry.Metric{Name: "route.active", Unit: "{request}", Description: "A route's requests in flight.", Type: telemetry.Level}
		limited  = telemetry.Metric{Name: "route.limited", Unit: "{route}", Description: "Routes that are congested and held to a limit.", Type: telemetry.Level}
		rejected = telemetry.Metric{Name: "route.rejected", Unit: "{request}", Description: "A route's requests that were refused.", Type: telemetry.Total}
		latency  = telemetry.Metric{Name: "route.latency", Unit: "s", Description: "A route's recent latency."}
		baseline = telemetry.Metric{Name: "route.baseline", Unit: "s", Description: "A route's latency without congestion."}

		otherActive, otherLimited float64
	)
	for _, r := range routes {
		isLimited := 0.0
		if r.Limited {
			isLimited = 1
		}
		if r.FromPath || r.Name == "" {
			otherActive += float64(r.InFlight)
			otherLimited += isLimited
			continue
		}
		labels := map[string]string{routeKey: r.Name}
		addPoint(&active, float64(r.InFlight), labels)
		addPoint(&limited, isLimited, labels)
		addPoint(&rejected, float64(r.Rejected), labels)
		addPoint(&latency, r.Latency.Seconds(), labels)
		addPoint(&baseline, r.Baseline.Seconds(), labels)
	}
	if len(active.Points) < len(routes) {
		addPoint(&active, otherActive, nil)
		addPoint(&limited, otherLimited, nil)
	}
	return []telemetry.Metric{active, limited, rejected, latency, baseline}
}

func addPoint(m *telemetry.Metric, value float64, labels map[string]string) {
	m.Points = append(m.Points, telemetry.Point{Value: value, Labels: labels})
}
