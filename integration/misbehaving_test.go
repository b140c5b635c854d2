package integration

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	relay "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	relaypb "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/pb"
	circuit "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"example.com/kith/api/client"
	"example.com/kith/overlay/admission"
	"example.com/kith/overlay/overlaypb"
)

// visitWithKeyOf is a visit with the key of a stopped peer. It returns that peer's certificates.
func visitWithKeyOf(t *testing.T, p *node, address string) (*visitor, []*overlaypb.Signed) {
	t.Helper()
	encodedKey, keyErr := os.ReadFile(filepath.Join(p.Dir, "identity.key"))
	encodedMembership, membershipErr := os.ReadFile(filepath.Join(p.Dir, "membership"))
	key, decodeErr := crypto.UnmarshalPrivateKey(encodedKey)
	var membership overlaypb.Membership
	noErrors(t, keyErr, membershipErr, decodeErr, proto.Unmarshal(encodedMembership, &membership))
	return visit(t, address, libp2p.Identity(key)), membership.GetChain()
}

// hellosOf returns those with which a guest might try to pass for a member, and last its honest one.
func hellosOf(chain []*overlaypb.Signed) []*overlaypb.Hello {
	return []*overlaypb.Hello{{Chain: chain}, {Chain: chain[1:]}, {GuestChain: chain}}
}

var errHelloRefused = errors.New("the hello is refused")

func (v *visitor) greet(hello *overlaypb.Hello) error {
	var reply overlaypb.Hello
	hello.Version = wireVersion
	if err := v.ask(helloProtocol, hello, &reply); err != nil || reply.GetRefusal() == "" {
		return err
	}
	return fmt.Errorf("%w: %s", errHelloRefused, reply.GetRefusal())
}

type streamConn struct{ p2p.Stream }

func (streamConn) LocalAddr() net.Addr  { return new(net.TCPAddr) }
func (streamConn) RemoteAddr() net.Addr { return new(net.TCPAddr) }

// api returns the way on which a guest calls a member.
func (v *visitor) api(t *testing.T) (*http.Client, connect.Transport) {
	transport := &http.Transport{Protocols: new(http.Protocols), DialContext: func(context.Context, string, string) (net.Conn, error) {
		s, err := v.open(admission.GuestAPIProtocol)
		return streamConn{s}, err
	}}
	transport.Protocols.SetUnencryptedHTTP2(true)
	t.Cleanup(transport.CloseIdleConnections)
	web := &http.Client{Transport: transport}
	return web, connecthttp.NewTransport(web, "http://member")
}

func everyMethod() (methods []protoreflect.MethodDescriptor) {
	protoregistry.GlobalFiles.RangeFilesByPackage("kith.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			for j := range file.Services().Get(i).Methods().Len() {
				methods = append(methods, file.Services().Get(i).Methods().Get(j))
			}
		}
		return true
	})
	return methods
}

// fill puts name into every text of a request, at any depth, but the group's and those in except.
func fill(m protoreflect.Message, name string, depth int, except ...string) {
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		f := fields.Get(i)
		var value protoreflect.Value
		switch {
		case f.IsMap(), f.Name() == "group", slices.Contains(except, string(f.Name())):
			continue
		case f.Kind() == protoreflect.StringKind:
			value = protoreflect.ValueOfString(name)
		case f.Kind() == protoreflect.MessageKind && depth > 0 && f.Message().ParentFile().Package() == "kith.v1":
			value = protoreflect.ValueOfMessage(dynamicpb.NewMessage(f.Message()))
			fill(value.Message(), name, depth-1, except...)
		default:
			continue
		}
		if f.IsList() {
			m.Mutable(f).List().Append(value)
		} else {
			m.Set(f, value)
		}
	}
}

// callWith returns all that a method answers, as text, and how it ends.
func callWith(ctx context.Context, rpc *connect.Client, method protoreflect.MethodDescriptor, req proto.Message) (answers string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	spec := connect.Spec{Procedure: fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name())}
	if method.IsStreamingClient() {
		spec.StreamType |= connect.StreamTypeClient
	}
	if method.IsStreamingServer() {
		spec.StreamType |= connect.StreamTypeServer
	}
	stream, err := rpc.CallClientStream(ctx, spec)
	if err != nil {
		return "", err
	}
	defer stream.Close()
	_, _ = stream.Send(req), stream.CloseSend() // Receive reports a failure
	res := dynamicpb.NewMessage(method.Output())
	if err := stream.Receive(res); err != nil {
		return "", err
	}
	return fmt.Sprint(res), nil
}

// protocolsOpenTo lists those that a member may open and a stranger may not.
func protocolsOpenTo(t *testing.T, member *visitor) (ids []protocol.ID) {
	eventually(t, func(context.Context) (err error) {
		ids, err = member.host.Peerstore().GetProtocols(member.conn.RemotePeer())
		if err != nil || !slices.Contains(ids, admission.GuestAPIProtocol) || member.gossip.Load() == 0 {
			return fmt.Errorf("a member sees %v (%w) and %d pubsub streams", ids, err, member.gossip.Load())
		}
		return nil
	})
	ids = slices.DeleteFunc(ids, func(id protocol.ID) bool { return id == helloProtocol || id == joinProtocol })
	for _, id := range ids {
		if refused, err := member.probe(id); refused {
			t.Errorf("a member was refused %s: %v", id, err)
		}
	}
	return ids
}

// A guest with a program of its own gets what an honest one does, and no more.
func TestMisbehavingGuestGetsNothing(t *testing.T) {
	t.Parallel()
	const name, secret = "vault", "correct-horse-battery"
	n := startNetwork(t, 3)
	n.awaitReplicas(3)
	member, lender := n.peers[0], n.peers[1]
	eventually(t, n.whole)
	member.cli("put", name, secret, "--id", name).ok()
	member.cli("put", "app/motd", "hello").ok()
	member.cli("publish", name, secret).ok()
	member.cli("resource", "add", name, "--attr", "password="+secret).ok()
	member.cli("group", "create", "notes", "--consistency", "causal").ok()
	member.cli("put", "--group", "notes", name, secret).ok()
	guest := n.addGuest("write:app/*", "service:app", "topic:app", "lock:app", "task:app", "query:app")
	guest.cli("get", "app/motd").prints("hello")
	guest.cli("get", "--group", "notes", name).fails(1, "permission denied")
	n.memberOf(guest)
	guest.stop()
	if leaked, kept := filesWith(t, guest.Dir, secret), filesWith(t, member.Dir, secret); len(leaked) > 0 || len(kept) == 0 {
		t.Errorf("the secret is on the guest's disk in %q, and on the member's in %q", leaked, kept)
	}

	address := decode[statusJSON](member.cli("status", "--json")).Addrs[0]
	lender.stop()
	member.awaitState(lender, client.Dead)
	guarded := protocolsOpenTo(t, visitAs(t, lender, address))
	v, chain := visitWithKeyOf(t, guest, address)
	for i, hello := range hellosOf(chain) {
		if err := v.greet(hello); (err == nil) != (len(hello.GuestChain) > 0) {
			t.Fatalf("hello %d: %v", i, err)
		}
	}
	if err := v.greet(hellosOf(chain)[0]); !errors.Is(err, errHelloRefused) {
		t.Errorf("a member's hello on a guest's connection: %v", err)
	}
	checkIn := func() {
		var briefing overlaypb.Briefing
		noErrors(t, v.ask(admission.GuestCheckInProtocol, new(overlaypb.CheckIn), &briefing))
		for _, c := range briefing.GetNews().GetContacts() {
			if c.Admin || len(c.Site) > 0 {
				t.Errorf("a guest is told more than the way to a member: %v", c)
			}
		}
	}
	checkIn()
	for _, id := range guarded {
		own := id == admission.GuestAPIProtocol || id == admission.GuestCheckInProtocol || id == circuit.ProtoIDv2Hop
		if refused, err := v.probe(id); refused == own {
			t.Errorf("%s: refused is %t (%v)", id, refused, err)
		}
	}

	// It may ask the relay for a circuit to a member, but has no place there itself.
	_, err := relay.Reserve(t.Context(), v.host, peer.AddrInfo{ID: v.conn.RemotePeer()})
	if refusal, _ := errors.AsType[relay.ReservationError](err); refusal.Status != relaypb.Status_PERMISSION_DENIED {
		t.Errorf("a guest's reservation: %v", err)
	}

	checkIn()
	web, transport := v.api(t)
	if object, err := client.NewWithTransport(transport).Get(t.Context(), "app/motd"); err != nil || string(object.Value) != "hello" {
		t.Fatalf("the guest's own program cannot read what it is granted: %v", err)
	}
	rpc, checked := connect.NewClient(transport), time.Now()
	// These answer with the caller's own, or with what it is granted.
	filtered := []protoreflect.Name{"List", "Watch", "Find", "ListTasks", "WatchTasks", "CancelTasks", "Batch"}
	for _, method := range everyMethod() {
		// A guard outside the grant must not be all that stands in the way.
		for _, except := range [][]string{nil, {"guard", "request_id", "expression", "strategy", "conditions"}} {
			req := dynamicpb.NewMessage(method.Input())
			fill(req, name, 4, except...)
			answers, err := callWith(t.Context(), rpc, method, req)
			refusals := []connect.Code{connect.CodePermissionDenied, connect.CodeNotFound, connect.CodeInvalidArgument}
			switch {
			case strings.Contains(fmt.Sprint(answers, err), secret), strings.Contains(answers, `name:"`+name):
				t.Errorf("%s gave away %s, %v", method.Name(), answers, err)
			case !slices.Contains(refusals, connect.CodeOf(err)) && (!slices.Contains(filtered, method.Name()) || err != nil && !errors.Is(err, io.EOF)):
				t.Errorf("%s was not refused: %s, %v", method.Name(), answers, err)
			}
		}
		if time.Since(checked) > time.Second {
			checkIn()
			checked = time.Now()
		}
	}
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://member/debug/pprof/heap", nil)
	noErrors(t, err)
	res, err := web.Do(req)
	noErrors(t, err)
	if res.Body.Close(); res.StatusCode == http.StatusOK {
		t.Error("a guest gets the member's profiles")
	}

	learned, _ := v.host.Peerstore().GetProtocols(v.conn.RemotePeer())
	learned = slices.DeleteFunc(learned, func(id protocol.ID) bool { return id == circuit.ProtoIDv2Hop }) // by using it
	if v.gossip.Load() > 0 || len(learned) > 0 {
		t.Errorf("a guest got %d pubsub streams and learned of %v", v.gossip.Load(), learned)
	}
	member.cli("get", name).prints(secret)
	if members := decode[[]memberJSON](member.cli("members", "--json")); len(members) != 3 {
		t.Errorf("the guest became a member: %+v", members)
	}
}
