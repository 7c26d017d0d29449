package grpcasync

import (
	"context"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
)

const healthService = "grpc.health.v1.Health"

func isHealth(method string) bool { return strings.HasPrefix(method, "/"+healthService+"/") }

// healthOwner returns the server whose shutdown must override the answer to a
// call, if that call is to a health service that the user registered. gRPC gives
// Serve no access to such a service, so the interceptors stand in front of it.
func healthOwner(ctx context.Context, method string) *server {
	if isHealth(method) {
		if s := serverOf(ctx); s != nil && !s.ownHealth {
			return s
		}
	}
	return nil
}

// registerHealth reports the server and each of its services as serving, unless it has a health service.
func (s *server) registerHealth() {
	services := s.srv.GetServiceInfo()
	if _, exists := services[healthService]; exists {
		return
	}
	h := &healthServer{Server: health.NewServer(), owner: s}
	for name := range services {
		h.SetServingStatus(name, healthpb.HealthCheckResponse_SERVING)
	}
	healthpb.RegisterHealthServer(s.srv, h)
	s.ownHealth = true
}

// A healthServer is the standard health service, overridden by a shutdown.
type healthServer struct {
	*health.Server
	owner *server
}

func (h *healthServer) Check(ctx context.Context, req *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	reply, err := h.Server.Check(ctx, req)
	return overrideHealth(h.owner, reply, err)
}

func (h *healthServer) List(ctx context.Context, req *healthpb.HealthListRequest) (*healthpb.HealthListResponse, error) {
	reply, err := h.Server.List(ctx, req)
	return overrideHealth(h.owner, reply, err)
}

func (h *healthServer) Watch(req *healthpb.HealthCheckRequest, stream healthpb.Health_WatchServer) error {
	return h.owner.watchHealth(stream, func(stream grpc.ServerStream) error {
		return h.Server.Watch(req, &grpc.GenericServerStream[healthpb.HealthCheckRequest, healthpb.HealthCheckResponse]{ServerStream: stream})
	})
}

func notServing() *healthpb.HealthCheckResponse {
	return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_NOT_SERVING}
}

// overrideHealth replaces the reply to a Check or a List with "not serving", once
// s's shutdown has started. A nil s changes nothing.
func overrideHealth[Reply any](s *server, reply Reply, err error) (Reply, error) {
	if s == nil || err != nil || !s.isStopping() {
		return reply, err
	}
	var override any = notServing()
	if list, ok := any(reply).(*healthpb.HealthListResponse); ok {
		statuses := make(map[string]*healthpb.HealthCheckResponse)
		for name := range list.GetStatuses() {
			statuses[name] = notServing()
		}
		override = &healthpb.HealthListResponse{Statuses: statuses}
	}
	return override.(Reply), nil
}

// watchHealth runs a health watch until the shutdown starts, and then reports
// "not serving". It ends the watch only in Intake: a client opens another at once,
// which would make a loop for as long as the server accepts calls.
func (s *server) watchHealth(stream grpc.ServerStream, watch func(grpc.ServerStream) error) error {
	if !s.isStopping() {
		ctx, cancel := context.WithCancel(stream.Context())
		defer cancel()
		go func() {
			select {
			case <-s.stopping:
				cancel()
			case <-ctx.Done():
			}
		}()
		if err := watch(&serverStream{stream, ctx}); !s.isStopping() {
			return err
		}
	}
	if err := stream.SendMsg(notServing()); err != nil {
		return err
	}
	select {
	case <-s.draining:
	case <-stream.Context().Done():
	}
	return status.Error(codes.Unavailable, "the server is shutting down")
}
