package overlay

import (
	"os"
	"testing"

	"google.golang.org/protobuf/proto"

	"example.com/kith/overlay/internal/protofile"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

func seed(f *testing.F, messages ...proto.Message) {
	for _, m := range messages {
		whole := must(proto.Marshal(m))
		f.Add(whole)
		f.Add(whole[:len(whole)/2])
	}
	f.Add([]byte{})
}

// FuzzNews feeds a member's news to a peer that has not joined, and so acts on no address that it is told.
func FuzzNews(f *testing.F) {
	admin, member := pair(f, onTCP)
	_ = member.Close()
	member = open(f, member.cfg)
	awaitMesh(f, admin, member)
	seed(f, &pb.News{Contacts: []*pb.Contact{admin.mesh.ownContact().Encode(), {Id: []byte("x"), Site: [][]byte{{1}}}}},
		&pb.News{Revocations: []*pb.SignedRecord{{}}, RevocationsDigest: []byte{1}})
	f.Fuzz(func(t *testing.T, msg []byte) {
		rpc.Receive(member.mesh.receiveNews)(admin.ID(), msg)
		if member.IsRevoked(admin.ID()) {
			t.Fatal("a forged revocation was accepted")
		}
	})
}

// FuzzFiles damages each file of a data directory in turn.
func FuzzFiles(f *testing.F) {
	_, member := pair(f, onTCP)
	_ = member.Close()
	var memory pb.AddressBook
	_ = protofile.Read(member.cfg.Dir, bookFile, &memory)
	seed(f, &memory, must(readMembership(member.cfg.Dir)))
	f.Fuzz(func(t *testing.T, content []byte) {
		for _, name := range []string{keyFile, membershipFile, bookFile} {
			dir := copyDir(t, member.cfg.Dir)
			_ = os.WriteFile(dir+"/"+name, content, 0o600)
			n := &Network{cfg: Config{Dir: dir}, log: member.log}
			if err := n.load(); err == nil && n.ID() != member.ID() || err != nil && name == bookFile {
				t.Fatalf("damage to %s gave %v", name, err)
			}
		}
	})
}
