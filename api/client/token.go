package client

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// TokenInfo describes a token for the API, without its secret.
type TokenInfo struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Allow has its grants, such as "read:app/*".
	Allow   []string  `json:"allow"`
	Created time.Time `json:"created"`
	// Expires is zero if it lasts until it is revoked.
	Expires time.Time `json:"expires,omitzero"`
}

func toTokenInfo(t *kithv1.TokenInfo) TokenInfo {
	info := TokenInfo{ID: t.GetId(), Name: t.GetName(), Allow: append([]string{}, t.GetAllow()...), Created: t.GetCreated().AsTime()}
	if t.GetExpires() != nil {
		info.Expires = t.Expires.AsTime()
	}
	return info
}

func (c *Client) tokens() kithv1connect.TokenServiceClient {
	return kithv1connect.NewTokenServiceClient(c.rpc)
}

// CreateToken returns a token for NewRemote that can do what the grants allow, for
// ttl, or with 0 until it is revoked. It cannot be shown again. It needs an admin
// and a quorum, and fails with api.ErrCondition if the name is taken.
func (c *Client) CreateToken(ctx context.Context, name string, allow []string, ttl time.Duration) (token string, _ TokenInfo, err error) {
	res, err := write(ctx, c.tokens().CreateToken, &kithv1.CreateTokenRequest{Name: name, Allow: allow, Ttl: durationpb.New(ttl)})
	if err != nil {
		return "", TokenInfo{}, err
	}
	return res.GetToken(), toTokenInfo(res.GetInfo()), nil
}

// Tokens lists those that have not expired, by name. It needs an admin and a quorum.
func (c *Client) Tokens(ctx context.Context) ([]TokenInfo, error) {
	res, err := read(ctx, c.tokens().ListTokens, &kithv1.ListTokensRequest{})
	if err != nil {
		return nil, err
	}
	return convertAll(res.GetTokens(), toTokenInfo), nil
}

// RevokeToken ends a token, and its open calls, within 10 seconds on every member
// that is not cut off. It needs an admin and a quorum.
func (c *Client) RevokeToken(ctx context.Context, name string) (TokenInfo, error) {
	res, err := write(ctx, c.tokens().RevokeToken, &kithv1.RevokeTokenRequest{Name: name})
	if err != nil {
		return TokenInfo{}, err
	}
	return toTokenInfo(res.GetInfo()), nil
}
