package trust

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"reflect"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	pb "example.com/kith/overlay/overlaypb"
)

func sampleToken(t testing.TB) (Token, string) {
	w := newWorld(t)
	token := w.invite(w.founder, false, 1)
	token.Members = []peer.AddrInfo{{ID: w.founder.ID, Addrs: []ma.Multiaddr{ma.StringCast("/ip4/127.0.0.1/tcp/1")}}}
	return token, must(token.Encode())
}

func TestATokenSurvivesPasting(t *testing.T) {
	token, text := sampleToken(t)
	for _, pasted := range []string{text, "  " + text + "\r\n", "\ufeff" + text, text[:9] + "\u200b\u00ad" + text[9:], text[:70] + "\n\t" + text[70:]} {
		if got := must(ParseToken(pasted)); !reflect.DeepEqual(got, token) {
			t.Errorf("%q became %+v", pasted, got)
		}
	}
}

func TestAnyDamageToATokenIsExplained(t *testing.T) {
	_, text := sampleToken(t)
	mangled := []string{text + "a", strings.Repeat(text, 200)}
	for i := range text {
		other := "a"
		if text[i] == 'a' {
			other = "b"
		}
		mangled = append(mangled, text[:i], text[:i]+other+text[i+1:])
	}
	for _, bad := range mangled {
		_, err := ParseToken(bad)
		if !errors.Is(err, api.ErrInvalid) || !strings.Contains(err.Error(), "peer invite") || strings.Contains(err.Error(), text[10:30]) {
			t.Fatalf("%q gave %v", bad, err)
		}
	}
}

// FuzzToken gives each input a right checksum too, so that it reaches the decoder.
func FuzzToken(f *testing.F) {
	_, text := sampleToken(f)
	raw := must(tokenEncoding.DecodeString(text[len(tokenPrefix):]))
	f.Add([]byte(text))
	f.Add(raw[:len(raw)-crc32.Size])
	f.Fuzz(func(t *testing.T, input []byte) {
		summed := binary.BigEndian.AppendUint32(append([]byte(nil), input...), crc32.ChecksumIEEE(input))
		for _, text := range []string{string(input), tokenPrefix + tokenEncoding.EncodeToString(summed)} {
			if token, err := ParseToken(text); err == nil {
				if _, err := NewAuthority(token.Network).CheckClaim(token.Claim(token.Network)); err != nil {
					t.Fatalf("an accepted token makes no claim: %v", err)
				}
			}
		}
	})
}

func FuzzSignedRecord(f *testing.F) {
	w := newWorld(f)
	admin, victim := mint(w.founder, true), newPeer("").ID
	f.Add(must(proto.Marshal(must(admin.Sign(&pb.Revocation{Subject: []byte(victim)})))))
	f.Add(must(proto.Marshal(must(admin.Sign(&pb.Invitation{Key: []byte(admin.ID)})))))
	f.Fuzz(func(t *testing.T, input []byte) {
		var d pb.SignedRecord
		if proto.Unmarshal(input, &d) != nil {
			return
		}
		if expelled := NewAuthority(w.founder.ID).Accept([]*pb.SignedRecord{&d}); len(expelled) > 0 && expelled[0] != victim {
			t.Fatalf("%s was revoked by nobody", expelled[0])
		}
	})
}
