package admission

import "context"

type (
	routeKey  struct{}
	tenantKey struct{}
)

// WithRoute returns a context whose request belongs to the named route: a kind of
// work, such as an endpoint or a gRPC method. Each route is judged by its own latency,
// and one that is not congested is not refused, whatever happens to the others.
//
// Names may become metric labels, so use a few fixed ones. An empty name is no name.
func WithRoute(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, routeKey{}, name)
}

// WithTenant returns a context whose request is made for the named tenant. Within a
// priority, tenants take turns in the queue, and a full queue refuses the tenant that
// holds most of it. Requests that have no tenant count as one tenant.
func WithTenant(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, tenantKey{}, name)
}

func routeOf(ctx context.Context) string {
	name, _ := ctx.Value(routeKey{}).(string)
	return name
}

func tenantOf(ctx context.Context) string {
	name, _ := ctx.Value(tenantKey{}).(string)
	return name
}
