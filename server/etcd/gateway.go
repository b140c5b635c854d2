package etcd

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
)

// gateway serves gRPC's methods as JSON, in the form that grpc-gateway gives them in etcd.
type gateway struct {
	door    *door
	routes  map[string]string
	methods map[string]func(*jsonCall) error
}

func newGateway(d *door) *gateway {
	return &gateway{door: d, routes: routes(), methods: map[string]func(*jsonCall) error{}}
}

func (g *gateway) RegisterService(desc *grpc.ServiceDesc, service any) {
	for _, m := range desc.Methods {
		g.methods["/"+desc.ServiceName+"/"+m.MethodName] = func(call *jsonCall) error {
			res, err := m.Handler(service, call.ctx, call.RecvMsg, g.door.unary)
			if err != nil {
				return err
			}
			return call.write("", res, "")
		}
	}
	for _, s := range desc.Streams {
		info := &grpc.StreamServerInfo{FullMethod: "/" + desc.ServiceName + "/" + s.StreamName}
		g.methods[info.FullMethod] = func(call *jsonCall) error {
			call.streaming, call.manyRequests = true, s.ClientStreams
			if s.ClientStreams {
				_ = call.control.EnableFullDuplex() // HTTP/2 always is
			}
			return g.door.stream(service, call, info, s.Handler)
		}
	}
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	call := newJSONCall(callContext(r), w, r)
	defer call.finish()
	version, route, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	method := g.routes[route]
	var err error
	switch {
	case g.door.open && mayBeFromBrowser(r):
		err = status.Error(codes.PermissionDenied, "without TLS, the etcd API takes no requests from web pages, and only those for an IP address or localhost")
	case r.URL.Path == "/version":
		fmt.Fprintf(w, `{"etcdserver":%q,"etcdcluster":%q,"storage":%q}`, serverVersion, clusterVersion, clusterVersion)
	case r.URL.Path == "/health" || r.URL.Path == "/readyz" || r.URL.Path == "/livez":
		g.serveHealth(w, r)
	case version != "v3" && version != "v3beta" || method == "":
		err = status.Error(codes.NotFound, "Not Found")
	case r.Method != http.MethodPost:
		err = status.Error(codes.Unimplemented, "Method Not Allowed")
	default:
		err = g.serve(call, method)
	}
	if err != nil {
		call.fail(err)
	}
}

func (g *gateway) serve(call *jsonCall, method string) error {
	if token := tokenOf(call.ctx); token != "" && !isPublic(method) { // here there is time to look up a new one
		if _, err := g.door.authenticate(call.ctx, token, rpctypes.ErrGRPCInvalidAuthToken); err != nil {
			return err
		}
	}
	if _, err := g.door.screen(call.ctx, &tap.Info{FullMethodName: method}); err != nil {
		return err
	}
	return g.methods[method](call)
}

// callContext has what that of a call by gRPC would.
func callContext(r *http.Request) context.Context {
	md := metadata.Pairs(":authority", r.Host, rpctypes.TokenFieldNameSwagger, r.Header.Get("Authorization"))
	for name, values := range r.Header {
		if key, is := strings.CutPrefix(name, "Grpc-Metadata-"); is {
			md.Append(key, values...)
		}
	}
	return peer.NewContext(metadata.NewIncomingContext(r.Context(), md), &peer.Peer{LocalAddr: r.Context().Value(http.LocalAddrContextKey).(net.Addr)})
}

// mayBeFromBrowser is true of what a web page can send to loopback: across origins, or to
// a name of its own that leads there.
func mayBeFromBrowser(r *http.Request) bool {
	host := (&url.URL{Host: r.Host}).Hostname()
	_, notIP := netip.ParseAddr(host)
	return r.Header.Get("Origin") != "" || notIP != nil && !strings.EqualFold(host, "localhost") && host != ""
}

func (g *gateway) serveHealth(w http.ResponseWriter, r *http.Request) {
	group, query, reason := g.door.group, r.URL.Query(), ""
	if r.URL.Path != "/livez" {
		if _, err := group.probe(r.Context(), query.Get("serializable") == "true"); err != nil {
			reason = "RANGE ERROR:" + status.Convert(err).Message()
		} else if r.URL.Path == "/health" && !slices.Contains(query["exclude"], "NOSPACE") && len(group.alarms(r.Context())) > 0 {
			reason = "ALARM NOSPACE"
		}
	}
	body := fmt.Sprintf(`{"health":"%t","reason":%s}`, reason == "", quote(reason))
	if r.URL.Path != "/health" {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		if body = reason + "\n"; reason == "" {
			body = "ok\n"
		}
	}
	if reason != "" {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	fmt.Fprint(w, body)
}
