package integration

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	dhtpb "github.com/libp2p/go-libp2p-kad-dht/pb"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api/client"
	"example.com/kith/overlay/overlaypb"
)

const helloProtocol, joinProtocol = "/kith/hello", "/kith/join"

// visitor is a plain libp2p host, connected to a peer.
type visitor struct {
	host   host.Host
	conn   p2p.Conn
	gossip atomic.Int64 // pubsub streams on which the peer has sent something
}

func visit(t *testing.T, address string, options ...libp2p.Option) *visitor {
	t.Helper()
	h, err := libp2p.New(append(options, libp2p.NoListenAddrs, libp2p.DisableMetrics())...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { h.Close() })
	v := &visitor{host: h}
	for _, id := range pubsub.GossipSubDefaultProtocols {
		h.SetStreamHandler(id, func(s p2p.Stream) {
			if n, _ := s.Read(make([]byte, 1)); n > 0 {
				v.gossip.Add(1)
			}
		})
	}
	target, err := peer.AddrInfoFromString(address)
	if err != nil {
		t.Fatal(err)
	}
	h.Peerstore().AddAddrs(target.ID, target.Addrs, time.Hour)
	if v.conn, err = h.Network().DialPeer(t.Context(), target.ID); err != nil {
		t.Fatal(err)
	}
	return v
}

func (v *visitor) open(id protocol.ID) (p2p.Stream, error) {
	s, err := v.conn.NewStream(context.Background())
	if err != nil {
		return nil, err
	}
	if err := s.SetDeadline(time.Now().Add(patience)); err != nil {
		return nil, err
	}
	return s, multistream.SelectProtoOrFail(id, s)
}

func (v *visitor) ask(id protocol.ID, request, reply proto.Message) error {
	s, err := v.open(id)
	if err != nil {
		return err
	}
	defer s.Close()
	if _, err := protodelim.MarshalTo(s, request); err != nil {
		return err
	}
	return protodelim.UnmarshalFrom(bufio.NewReader(s), reply)
}

// probe opens a protocol, and reports whether the stream was refused before a
// handler could see it.
func (v *visitor) probe(id protocol.ID) (refused bool, err error) {
	var answer []byte
	s, err := v.open(id)
	if err == nil {
		defer s.Close()
		_ = s.CloseWrite() // the read reports a reset
		answer, err = io.ReadAll(s)
	}
	reset, ok := errors.AsType[*p2p.StreamError](err)
	return ok && reset.ErrorCode == p2p.StreamResourceLimitExceeded && len(answer) == 0, err
}

// neighbours asks the DHT for the peers nearest to the visitor, which for a member include itself.
func (v *visitor) neighbours(dht protocol.ID) (int, error) {
	var reply dhtpb.Message
	err := v.ask(dht, dhtpb.NewMessage(dhtpb.Message_FIND_NODE, []byte(v.host.ID()), 0), &reply)
	return len(reply.GetCloserPeers()), err
}

var wireVersion = &overlaypb.Version{Protocol: 1, OldestProtocol: 1}

// visitAs is a visit with the key and certificate of a stopped member.
func visitAs(t *testing.T, member *node, address string) *visitor {
	t.Helper()
	encodedKey, keyErr := os.ReadFile(filepath.Join(member.Dir, "identity.key"))
	encodedMembership, membershipErr := os.ReadFile(filepath.Join(member.Dir, "membership"))
	key, decodeErr := crypto.UnmarshalPrivateKey(encodedKey)
	var membership overlaypb.Membership
	if err := errors.Join(keyErr, membershipErr, decodeErr, proto.Unmarshal(encodedMembership, &membership)); err != nil {
		t.Fatal(err)
	}
	v := visit(t, address, libp2p.Identity(key))
	var reply overlaypb.Hello
	err := v.ask(helloProtocol, &overlaypb.Hello{Version: wireVersion, Chain: membership.GetChain()}, &reply)
	if err != nil || reply.GetRefusal() != "" {
		t.Fatalf("a member's hello: %v, %q", err, reply.GetRefusal())
	}
	return v
}

// servedProtocols lists what the peer serves, and shows that a member gets from
// it all that a stranger must not: otherwise the probes would prove nothing.
func servedProtocols(t *testing.T, member *visitor) (guarded []protocol.ID, dht protocol.ID) {
	eventually(t, func(context.Context) (err error) {
		guarded, err = member.host.Peerstore().GetProtocols(member.conn.RemotePeer())
		i := slices.IndexFunc(guarded, func(id protocol.ID) bool { return strings.Contains(string(id), "/kad/") })
		if err != nil || i < 0 || member.gossip.Load() == 0 {
			return fmt.Errorf("a member sees %v (%w) and %d pubsub streams", guarded, err, member.gossip.Load())
		}
		dht = guarded[i]
		if found, err := member.neighbours(dht); found == 0 {
			return fmt.Errorf("the DHT tells a member of no peer (%w)", err)
		}
		return nil
	})
	if !strings.HasPrefix(string(dht), "/kith/") {
		t.Errorf("the DHT runs as %s, and not under the network's own prefix", dht)
	}
	guarded = slices.DeleteFunc(guarded, func(id protocol.ID) bool { return id == helloProtocol || id == joinProtocol })
	for _, id := range guarded {
		if refused, err := member.probe(id); refused {
			t.Errorf("a member was refused %s: %v", id, err)
		}
	}
	return guarded, dht
}

func TestStrangerGetsNothingButJoining(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	target, lender := n.peers[0], n.peers[2]
	eventually(t, n.whole)
	target.cli("resource", "add", "printer").ok()
	addresses := decode[statusJSON](target.cli("status", "--json")).Addrs
	lender.stop()
	// A visitor sends no heartbeats, and finding the lender dead closes its connections.
	target.awaitState(lender, client.Dead)
	guarded, dht := servedProtocols(t, visitAs(t, lender, addresses[0]))
	t.Log("guarded protocols:", guarded)

	// A peer bounds both the streams of one stranger and the strangers, of whom
	// it drops the oldest. The probes stay well within each bound, so that only
	// the check of membership can end one.
	const probesPerStranger = 4
	var strangers []*visitor
	var probes sync.WaitGroup
	defer probes.Wait()
	for _, address := range addresses {
		for ids := range slices.Chunk(guarded, probesPerStranger) {
			stranger := visit(t, address)
			strangers = append(strangers, stranger)
			for _, id := range ids {
				probes.Go(func() {
					if refused, err := stranger.probe(id); !refused {
						t.Errorf("a stranger was not refused %s at %s: %v", id, address, err)
					}
				})
			}
		}
		stranger := visit(t, address)
		probes.Go(func() { checkOnlyJoinAnswers(t, stranger, dht) })
	}
	probes.Wait()

	for _, stranger := range strangers {
		learned, _ := stranger.host.Peerstore().GetProtocols(stranger.conn.RemotePeer())
		if stranger.gossip.Load() > 0 || len(learned) > 0 {
			t.Errorf("a stranger got %d pubsub streams and learned of %v", stranger.gossip.Load(), learned)
		}
	}
	if members := decode[[]memberJSON](target.cli("members", "--json")); len(members) != 3 {
		t.Errorf("strangers became members: %+v", members)
	}
}

func checkOnlyJoinAnswers(t *testing.T, stranger *visitor, dht protocol.ID) {
	var joined overlaypb.JoinReply
	err := stranger.ask(joinProtocol, &overlaypb.JoinRequest{Version: wireVersion}, &joined)
	if err != nil || joined.GetFailure() == nil || len(joined.GetChain()) > 0 {
		t.Errorf("a join with no invitation must be answered with a refusal: %v, %v", &joined, err)
	}
	var hello overlaypb.Hello
	if err := stranger.ask(helloProtocol, &overlaypb.Hello{Version: wireVersion}, &hello); err == nil && hello.GetRefusal() == "" {
		t.Error("a hello with no certificate was accepted")
	}
	if found, err := stranger.neighbours(dht); err == nil || found > 0 {
		t.Errorf("the DHT answered a stranger with %d peers", found)
	}
}
