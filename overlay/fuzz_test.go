package overlay

import (
	"bytes"
	"context"
	"os"
	"strings"
	"testing"
	"time"
	"unicode"

	"google.golang.org/protobuf/proto"

	"example.com/kith/overlay/internal/protofile"
	"example.com/kith/overlay/internal/trust"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
)

func seed(f *testing.F, messages ...proto.Message) {
	for _, m := range messages {
		whole := must(proto.Marshal(m))
		f.Add(whole)
		f.Add(whole[:len(whole)/2])
	}
	f.Add([]byte{})
}

// FuzzStranger feeds what a stranger may send, or answer, to the code that judges it.
func FuzzStranger(f *testing.F) {
	admin, member := pair(f, onTCP)
	l, _ := admin.links.Get(member.ID())
	token := must(trust.ParseToken(invite(f, admin, InviteOptions{Uses: maxUses})))
	seed(f, member.ownHello(l.Conn), admin.ownHello(l.Conn),
		&pb.JoinRequest{Version: ownVersion(), Network: []byte(token.Network), Claim: token.Claim(member.ID())},
		&pb.JoinReply{Version: &pb.Version{OldestProtocol: 5}, Chain: member.self.signer().Chain})
	genuine := member.self.signer().Chain[0].Payload
	f.Fuzz(func(t *testing.T, msg []byte) {
		var hello pb.Hello
		if proto.Unmarshal(msg, &hello) == nil {
			admin.acceptRevocations(hello.Revocations)
			if _, err := admin.judgeHello(l.Conn, &hello); err == nil && !bytes.Equal(hello.Chain[0].Payload, genuine) {
				t.Fatal("a forged certificate was accepted")
			}
		}
		var request pb.JoinRequest
		if proto.Unmarshal(msg, &request) == nil {
			if _, err := admin.sponsor(l.Conn, &request); err == nil && trust.InvitationID(request.Claim.Key) != token.InvitationID() {
				t.Fatal("a peer joined with no invitation")
			}
		}
		var reply pb.JoinReply
		if proto.Unmarshal(msg, &reply) == nil && member.self.adopt(reply.Chain) == nil && !bytes.Equal(reply.Chain[0].Payload, genuine) {
			t.Fatal("a forged certificate was adopted")
		}
	})
}

// FuzzMember feeds every handler of members' messages. The receiver has not
// joined, so it acts on no address that it is told.
func FuzzMember(f *testing.F) {
	admin, member := pair(f, onTCP)
	_ = member.Close()
	member = open(f, member.cfg)
	awaitMesh(f, admin, member)
	seed(f, &pb.News{Contacts: []*pb.Contact{admin.ownContact().Encode(), {Id: []byte("x"), Site: [][]byte{{1}}}}},
		&pb.News{Revocations: []*pb.Decree{{}}, RevocationsDigest: []byte{1}},
		&pb.Claim{Key: []byte{1}}, &pb.Probe{Twins: []string{"one"}},
		&pb.Probe{Twins: []string{"one", "\x1b[2J"}})
	over, cancel := context.WithDeadline(context.Background(), time.Time{})
	defer cancel()
	f.Fuzz(func(t *testing.T, msg []byte) {
		member.receiveNews(admin.ID(), msg)
		var probe pb.Probe
		if proto.Unmarshal(msg, &probe) == nil {
			member.heardOfTwin(probe.Twins)
		}
		if detail, _ := member.Duplicated(); strings.ContainsFunc(detail, unicode.IsControl) {
			t.Fatalf("%q would reach a terminal", detail)
		}
		if _, err := admin.answerRedeem(over, member.ID(), msg); err == nil {
			t.Fatal("a peer joined with no invitation")
		}
		if member.IsRevoked(admin.ID()) {
			t.Fatal("a forged revocation was accepted")
		}
	})
}

// FuzzFiles damages each file of a data directory in turn.
func FuzzFiles(f *testing.F) {
	_, member := pair(f, onTCP)
	_ = member.Close()
	var memory pb.Memory
	_ = protofile.Read(member.cfg.Dir, link.BookFile, &memory)
	seed(f, &memory, must(readMembership(member.cfg.Dir)))
	f.Fuzz(func(t *testing.T, content []byte) {
		for _, name := range []string{keyFile, membershipFile, link.BookFile} {
			dir := copyDir(t, member.cfg.Dir)
			_ = os.WriteFile(dir+"/"+name, content, 0o600)
			n := &Network{cfg: Config{Dir: dir}, log: member.log}
			if err := n.load(); err == nil && n.ID() != member.ID() || err != nil && name == link.BookFile {
				t.Fatalf("damage to %s gave %v", name, err)
			}
		}
	})
}
