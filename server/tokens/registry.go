// Package tokens lets programs call a member's API over TCP. An admin's Registry keeps
// the hashes of tokens in the ledger, each member's Verifier follows them, and a
// Listener serves their bearers.
package tokens

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/access"
	"example.com/kith/internal/ledger"
	"example.com/kith/internal/wire"
	pb "example.com/kith/server/tokens/tokenpb"
)

const (
	tableName = ledger.TokenPrefix + "table"
	// digestName has the table's SHA-256, so that looking for a change costs little.
	digestName = ledger.TokenPrefix + "digest"

	maxTokens, maxTableBytes = 1000, 1 << 20
	maxNameBytes             = 128
	maxTTL                   = 100 * 365 * 24 * time.Hour
)

// Registry creates, lists and revokes tokens, if this peer is an admin.
type Registry struct {
	Ledger  ledger.Ledger
	IsAdmin func() bool
	Now     func() time.Time
}

func expired(info *kithv1.TokenInfo, now time.Time) bool {
	return info.GetExpires() != nil && !now.Before(info.Expires.AsTime())
}

func decodeTable(raw []byte) (*pb.Table, error) {
	table := &pb.Table{}
	if err := proto.Unmarshal(raw, table); err != nil {
		return nil, fmt.Errorf("the list of tokens is damaged: %w", err)
	}
	return table, nil
}

func find(table *pb.Table, name string) (at int, found bool) {
	return slices.BinarySearchFunc(table.Tokens, name, func(t *pb.Token, name string) int { return strings.Compare(t.GetInfo().GetName(), name) })
}

func overfull(table *pb.Table) bool {
	return len(table.Tokens) > maxTokens || proto.Size(table) > maxTableBytes
}

// Create returns a new token. A ttl of 0 lets it last until it is revoked.
func (r *Registry) Create(ctx context.Context, name string, allow []string, ttl time.Duration) (token string, _ *kithv1.TokenInfo, err error) {
	grants, err := access.ParseAll(allow)
	switch err = cmp.Or(api.CheckName("token", name), err); {
	case err != nil:
		return "", nil, err
	case len(name) > maxNameBytes:
		return "", nil, api.Errorf(api.ErrInvalid, "the token's name has %d bytes; the limit is %d", len(name), maxNameBytes)
	case len(grants) == 0:
		return "", nil, api.Errorf(api.ErrInvalid, "a token without grants could do nothing; give some, as with --allow 'read:app/*'")
	case grants.CheckSome(access.Offer, "") == nil:
		return "", nil, api.Errorf(api.ErrInvalid, "only a guest can publish a service; to reach one, a token needs service:NAME")
	case ttl < 0 || ttl > maxTTL:
		return "", nil, api.Errorf(api.ErrInvalid, "a token's time to live must be positive, and at most 100 years")
	}
	token = access.NewToken()
	hash, now := access.HashToken(token), r.Now()
	info := &kithv1.TokenInfo{Id: hash.ID(), Name: name, Allow: grants.Strings(), Created: timestamppb.New(now)}
	act := ledger.Act{Action: "token create", Subject: name, Detail: "allow " + strings.Join(info.Allow, " ")}
	if ttl > 0 {
		info.Expires, act.Detail = timestamppb.New(now.Add(ttl)), fmt.Sprintf("for %v, %s", ttl, act.Detail)
	}
	err = r.change(ctx, act, func(table *pb.Table) error {
		table.Tokens = slices.DeleteFunc(table.Tokens, func(t *pb.Token) bool { return t.GetInfo().GetName() == name && expired(t.Info, now) })
		at, taken := find(table, name)
		if taken {
			return api.Errorf(api.ErrCondition, "the token %q exists already; revoke it first, or choose another name", name)
		}
		table.Tokens = slices.Insert(table.Tokens, at, &pb.Token{Info: info, Hash: hash[:]})
		if overfull(table) { // only then, as this peer's clock may be wrong
			table.Tokens = slices.DeleteFunc(table.Tokens, func(t *pb.Token) bool { return expired(t.Info, now) })
		}
		if overfull(table) {
			return api.Errorf(api.ErrCondition, "the network has reached its limit of 1,000 tokens, or of 1 MiB with their grants; revoke some")
		}
		return nil
	})
	if err != nil {
		return "", nil, err
	}
	return token, info, nil
}

// Revoke ends the token of that name, even one that has expired by this peer's clock.
func (r *Registry) Revoke(ctx context.Context, name string) (info *kithv1.TokenInfo, err error) {
	if err := api.CheckName("token", name); err != nil {
		return nil, err
	}
	err = r.change(ctx, ledger.Act{Action: "token revoke", Subject: name}, func(table *pb.Table) error {
		at, found := find(table, name)
		if !found { // without the name, which may be the token itself by mistake
			return api.Errorf(api.ErrNotFound, "there is no token of that name; see `peer token list`")
		}
		info = table.Tokens[at].Info
		table.Tokens = slices.Delete(table.Tokens, at, at+1)
		return nil
	})
	return info, err
}

// List returns the tokens that have not expired, by name.
func (r *Registry) List(ctx context.Context) (infos []*kithv1.TokenInfo, err error) {
	err = r.update(ctx, func(_ ledger.Tx, table *pb.Table) error {
		infos = nil
		for _, t := range table.Tokens {
			if !expired(t.Info, r.Now()) {
				infos = append(infos, t.Info)
			}
		}
		return nil
	})
	return infos, err
}

func (r *Registry) change(ctx context.Context, act ledger.Act, edit func(*pb.Table) error) error {
	return r.update(ctx, func(tx ledger.Tx, table *pb.Table) error {
		if err := edit(table); err != nil {
			return err
		}
		raw := wire.Encode(table)
		digest := sha256.Sum256(raw)
		return cmp.Or(tx.Put(tableName, raw), tx.Put(digestName, digest[:]), tx.Audit(act))
	})
}

// update runs a transaction on the table, which may still have expired tokens.
func (r *Registry) update(ctx context.Context, use func(ledger.Tx, *pb.Table) error) error {
	if !r.IsAdmin() {
		return api.Errorf(api.ErrDenied, "only an admin may manage tokens, and this peer is not one; run this on an admin (`peer access show` lists them)")
	}
	return r.Ledger.Update(ctx, func(tx ledger.Tx) error {
		raw, _, err := tx.Get(tableName)
		if err != nil {
			return err
		}
		table, err := decodeTable(raw)
		if err != nil {
			return err
		}
		return use(tx, table)
	})
}
