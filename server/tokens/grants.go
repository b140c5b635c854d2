package tokens

import (
	"context"

	"example.com/kith/internal/access"
	pb "example.com/kith/server/tokens/tokenpb"
)

// Grants returns what the token with an ID may do: nothing if it has expired or was
// revoked. Unlike Authenticate, it fails if the ledger cannot be read.
func (v *Verifier) Grants(ctx context.Context, id string) (access.Grants, error) {
	raw, err := v.cfg.Read(ctx, tableName)
	if err != nil {
		return nil, err
	}
	table, err := decodeTable(raw)
	for _, t := range table.GetTokens() {
		var hash access.TokenHash
		copy(hash[:], t.Hash)
		if hash.ID() == id && !expired(t.Info, v.cfg.Now()) {
			return grantsOf(t), nil
		}
	}
	return nil, err
}

// grantsOf leaves out those of a kind that only a later release knows.
func grantsOf(t *pb.Token) (grants access.Grants) {
	for _, text := range t.GetInfo().GetAllow() {
		if g, err := access.Parse(text); err == nil {
			grants = append(grants, g)
		}
	}
	return grants
}
