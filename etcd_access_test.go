package kith

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/server/etcd/etcdpb"
)

// selfSigned returns a certificate for loopback that is its own authority, and its key, in PEM.
func selfSigned(t *testing.T) (cert, key []byte) {
	_, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: got(x509.CreateCertificate(rand.Reader, template, template, private.Public(), private))(t)}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: got(x509.MarshalPKCS8PrivateKey(private))(t)})
}

func TestEtcdAccess(t *testing.T) {
	t.Parallel()
	cert, key := selfSigned(t)
	cfg, dir := testConfig(t), t.TempDir()
	cfg.EtcdCert, cfg.EtcdKey, cfg.EtcdClientCA = filepath.Join(dir, "cert"), filepath.Join(dir, "key"), filepath.Join(dir, "cert")
	got(0, errors.Join(os.WriteFile(cfg.EtcdCert, cert, 0o600), os.WriteFile(cfg.EtcdKey, key, 0o600)))(t)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(cert)
	showing := func(certificates ...tls.Certificate) grpc.DialOption {
		return grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: roots, Certificates: certificates}))
	}
	certified := startEtcdNode(t, cfg, showing(got(tls.X509KeyPair(cert, key))(t)))
	certified.createGroup()
	for _, key := range strings.Fields("app/1 ro/1 secret") {
		certified.put(key, "v")
	}
	admin := certified.node.Client()
	token, _, err := admin.CreateToken(certified.ctx, "app", []string{"write@etcd:app/*", "read@etcd:ro/*", "write:*"}, 0)
	got(0, err)(t)
	stranger := certified.dial(showing())

	stranger.run("strangers", func(u etcdUser) {
		u.fails(rpctypes.ErrGRPCUserEmpty)(u.Range(u.ctx, under("app/")))
		u.fails(rpctypes.ErrGRPCInvalidAuthToken)(u.Range(metadata.AppendToOutgoingContext(u.ctx, "token", "wrong"), under("app/")))
		u.fails(rpctypes.ErrGRPCAuthFailed)(pb.NewAuthClient(u.conn).Authenticate(u.ctx, &pb.AuthenticateRequest{Name: "root", Password: "wrong"}))
		for _, other := range []etcdUser{u.dial(), u.dial(showing(got(tls.X509KeyPair(selfSigned(u.T)))(u)))} {
			if _, err := other.Range(u.ctx, under("app/")); status.Code(err) != codes.Unavailable {
				u.Errorf("plain text, or another's certificate, gave %v", err)
			}
		}
	})
	stranger.run("gateway", func(u etcdUser) {
		c, base := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}}, "https://"+u.node.etcd.Addr()
		defer c.CloseIdleConnections()
		u.answers(u.request(c, http.MethodGet, base+"/health", nil), 200, `"true"`)
		u.answers(u.request(c, http.MethodPost, base+"/v3/kv/range", strings.NewReader(`{"key": "YXBwLzE="}`)), 400, "user name is empty")
		u.answers(u.request(c, http.MethodPost, base+"/v3/kv/range", strings.NewReader(`{"key": "YXBwLzE="}`), "Authorization", token), 200, `"count":"1"`)
		u.answers(u.request(c, http.MethodPost, base+"/v3/kv/range", strings.NewReader(`{"key": "c2VjcmV0"}`), "Authorization", token), 403, "permission denied")
	})
	stranger.run("import", func(u etcdUser) {
		from := client.EtcdSource{Endpoint: u.node.etcd.Addr(), CA: cert, User: "app", Password: token}
		if _, err := admin.ImportEtcd(u.ctx, "copy", from); !errors.Is(err, api.ErrDenied) {
			u.Errorf("an import by one who may not read everything gave %v", err)
		}
		from = client.EtcdSource{Endpoint: "https://" + u.node.etcd.Addr(), CA: cert, Cert: cert, Key: key}
		u.equal("the keys", got(admin.ImportEtcd(u.ctx, "copy", from))(u).Keys, 3)
	})
	stranger.run("a token", func(u etcdUser) {
		login := got(pb.NewAuthClient(u.conn).Authenticate(u.ctx, &pb.AuthenticateRequest{Name: "anybody", Password: token}))(u)
		u.ctx = metadata.AppendToOutgoingContext(u.ctx, "token", login.Token)
		checkEtcdGrants(u, certified)
		w := u.openWatch()
		u.equal("a watcher past the grants", w.create(watchUnder("a", 0)).CancelReason, rpctypes.ErrGRPCPermissionDenied)
		u.equal("one within them", w.create(watchUnder("ro/", 0)).Canceled, false)
		got(admin.RevokeToken(u.ctx, "app"))(u)
		u.fails(rpctypes.ErrGRPCInvalidAuthToken)(w.stream.Recv())
	})
}

func checkEtcdGrants(u, certified etcdUser) {
	u.dial(u.options...).put("app/long", strings.Repeat("v", 1<<20)) // as a connection's first request
	got(u.DeleteRange(u.ctx, &pb.DeleteRangeRequest{Key: []byte("app/long")}))(u)
	u.put("app/2", "v")
	u.equal("its keys", u.list(under("app/"))+" "+u.list(under("ro/")), "app/1=v app/2=v ro/1=v")
	denied := u.fails(rpctypes.ErrGRPCPermissionDenied)
	denied(u.Range(u.ctx, &pb.RangeRequest{Key: []byte("app/"), RangeEnd: []byte("app1"), CountOnly: true}))
	denied(u.Range(u.ctx, &pb.RangeRequest{Key: []byte("ro/"), RangeEnd: []byte{0}}))
	denied(got(u.RangeStream(u.ctx, under("s")))(u).Recv())
	denied(u.Put(u.ctx, &pb.PutRequest{Key: []byte("ro/1")}))
	denied(u.Txn(u.ctx, then(opDelete("app/", "z"))))
	denied(u.Txn(u.ctx, &pb.TxnRequest{Failure: []*pb.RequestOp{opTxn(&pb.TxnRequest{Compare: []*pb.Compare{{Key: []byte("secret")}}})}}))
	denied(u.Compact(u.ctx, &pb.CompactionRequest{Revision: 2}))
	denied(nil, u.conn.Invoke(u.ctx, "/v3lockpb.Lock/Lock", &etcdpb.LockRequest{Name: []byte("ro"), Lease: 1}, &etcdpb.LockResponse{}))

	own, others := u.grant(600), certified.grant(600)
	got(u.Put(u.ctx, &pb.PutRequest{Key: []byte("app/3"), Lease: own}))(u)
	got(certified.Put(certified.ctx, &pb.PutRequest{Key: []byte("secret"), Lease: others}))(u)
	denied(u.LeaseRevoke(u.ctx, &pb.LeaseRevokeRequest{ID: others}))
	denied(u.LeaseTimeToLive(u.ctx, &pb.LeaseTimeToLiveRequest{ID: others, Keys: true}))
	denied(u.Put(u.ctx, &pb.PutRequest{Key: []byte("app/4"), Lease: others}))
	renewals := got(u.LeaseKeepAlive(u.ctx))(u)
	got(0, renewals.Send(&pb.LeaseKeepAliveRequest{ID: others}))(u)
	denied(renewals.Recv())
	u.equal("the leases that it sees", got(u.LeaseLeases(u.ctx, &pb.LeaseLeasesRequest{}))(u).Leases, []*pb.LeaseStatus{{ID: own}})
	got(u.LeaseRevoke(u.ctx, &pb.LeaseRevokeRequest{ID: own}))(u)
}

func TestEtcdIsNotServedInPlainTextBeyondLoopback(t *testing.T) {
	t.Parallel()
	cfg := testConfig(t)
	cfg.Etcd = ":0"
	got(Init(cfg.DataDir))(t)
	if _, err := Start(t.Context(), cfg); !errors.Is(err, api.ErrInvalid) || !strings.Contains(err.Error(), "--etcd-cert") {
		t.Errorf("it started with %v", err)
	}
}
