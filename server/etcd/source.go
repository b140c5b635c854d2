package etcd

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
)

const (
	sourceTimeout = 30 * time.Second
	// A page has at most this many keys, and fewer while that would be past the size.
	sourcePageKeys, sourcePageBytes = 2048, 32 << 20
)

// source is the etcd that an import reads.
type source struct {
	endpoint string
	conn     *grpc.ClientConn
	login    *pb.AuthenticateRequest
	token    string
}

func dialSource(ctx context.Context, req *kithv1.ImportEtcdRequest) (*source, error) {
	address, withTLS := strings.CutPrefix(strings.TrimSuffix(req.Endpoint, "/"), "https://")
	address, plain := strings.CutPrefix(address, "http://")
	if _, port, err := net.SplitHostPort(address); err != nil || port == "" || strings.ContainsAny(address, "/,@") {
		return nil, api.Errorf(api.ErrInvalid, "the endpoint must be one HOST:PORT or URL, such as https://10.0.0.5:2379")
	}
	transport := insecure.NewCredentials()
	if withTLS || len(req.Ca)+len(req.Cert)+len(req.Key) > 0 {
		if plain {
			return nil, api.Errorf(api.ErrInvalid, "certificates need an endpoint with https, not http")
		}
		config, err := sourceTLS(req)
		if err != nil {
			return nil, err
		}
		transport = credentials.NewTLS(config)
	}
	s := &source{endpoint: address, login: &pb.AuthenticateRequest{Name: req.User, Password: req.Password}}
	var err error
	s.conn, err = grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(transport), grpc.WithUnaryInterceptor(s.intercept),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(sourcePageBytes)))
	if err != nil {
		return nil, api.Errorf(api.ErrInvalid, "cannot use the endpoint: %w", err)
	}
	if err := s.authenticate(ctx); err != nil {
		s.close()
		return nil, s.explain(err)
	}
	return s, nil
}

func sourceTLS(req *kithv1.ImportEtcdRequest) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if len(req.Ca) > 0 {
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(req.Ca) {
			return nil, api.Errorf(api.ErrInvalid, "the authority's file has no certificate in PEM")
		}
	}
	if len(req.Cert)+len(req.Key) > 0 {
		certificate, err := tls.X509KeyPair(req.Cert, req.Key)
		if err != nil {
			return nil, api.Errorf(api.ErrInvalid, "cannot use the client's certificate and key: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}

func (s *source) close() { _ = s.conn.Close() } // it fails only the second time

func (s *source) authenticate(ctx context.Context) error {
	if s.token = ""; s.login.Name == "" {
		return nil
	}
	res, err := pb.NewAuthClient(s.conn).Authenticate(ctx, s.login)
	if s.token = res.GetToken(); errors.Is(err, rpctypes.ErrGRPCAuthNotEnabled) {
		return nil
	}
	return err
}

// intercept gives each call its deadline and token. A token can lapse within a long import.
func (s *source) intercept(ctx context.Context, method string, req, res any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	ctx, cancel := context.WithTimeout(ctx, sourceTimeout)
	defer cancel()
	if s.token == "" {
		return invoke(ctx, method, req, res, conn, opts...)
	}
	call := func() error {
		return invoke(metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, s.token), method, req, res, conn, opts...)
	}
	if err := call(); !errors.Is(err, rpctypes.ErrGRPCInvalidAuthToken) {
		return err
	}
	if err := s.authenticate(ctx); err != nil {
		return err
	}
	return call()
}

func (s *source) explain(err error) error {
	if err == nil {
		return nil
	}
	kind := api.ErrUnavailable
	if code := status.Code(err); code == codes.PermissionDenied || code == codes.Unauthenticated || code == codes.InvalidArgument {
		kind = api.ErrDenied
	}
	return api.Errorf(kind, "cannot read the etcd at %s: %.500s", s.endpoint, status.Convert(err).Message())
}

func allKeys() *pb.RangeRequest { return &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}} }

// revision also shows that every key may be read.
func (s *source) revision(ctx context.Context) (int64, error) {
	req := allKeys()
	req.CountOnly = true
	res, err := pb.NewKVClient(s.conn).Range(ctx, req)
	if err == nil && res.GetHeader().GetRevision() < 1 {
		err = errors.New("its answer has no revision")
	}
	return res.GetHeader().GetRevision(), s.explain(err)
}

// each visits every key as it was at a revision.
func (s *source) each(ctx context.Context, revision int64, visit func(*mvccpb.KeyValue) error) error {
	req := allKeys()
	for req.Revision, req.Limit = revision, 16; ; {
		page, err := pb.NewKVClient(s.conn).Range(ctx, req)
		if status.Code(err) == codes.ResourceExhausted && req.Limit > 1 {
			req.Limit = max(req.Limit/8, 1)
			continue
		}
		if err != nil {
			return s.explain(err)
		}
		size := 0
		for _, kv := range page.Kvs {
			if string(kv.Key) < string(req.Key) {
				return s.explain(errors.New("its keys are out of order"))
			}
			if err := visit(kv); err != nil {
				return err
			}
			req.Key, size = []byte(string(kv.Key)+"\x00"), size+len(kv.Value)
		}
		if !page.More || len(page.Kvs) == 0 {
			return nil
		}
		if size < sourcePageBytes/8 {
			req.Limit = min(2*req.Limit, sourcePageKeys)
		}
	}
}

func (s *source) leases(ctx context.Context) ([]*pb.LeaseStatus, error) {
	res, err := pb.NewLeaseClient(s.conn).LeaseLeases(ctx, &pb.LeaseLeasesRequest{})
	return res.GetLeases(), s.explain(err)
}

// grantedTTL returns 0 for a lease that has ended.
func (s *source) grantedTTL(ctx context.Context, lease int64) (int64, error) {
	res, err := pb.NewLeaseClient(s.conn).LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: lease})
	return res.GetGrantedTTL(), s.explain(err)
}
