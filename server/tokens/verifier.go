package tokens

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"log/slog"
	"sync"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/access"
	"example.com/kith/internal/guesses"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
)

const (
	// A revocation takes at most pollEvery and two reads to arrive.
	pollEvery, readTimeout = 2 * time.Second, 3 * time.Second
	// minPause bounds the reads that unknown tokens can cause.
	minPause = 100 * time.Millisecond
	// guessDelay holds back the refusal of one who is often wrong.
	guessDelay = time.Second

	savedKey = "tokens/table"
)

var (
	errMissing = api.Errorf(api.ErrDenied, `%w: there is none; send "Authorization: Bearer TOKEN", with one from 'peer token create'`, access.ErrBadToken)
	errUnknown = api.Errorf(api.ErrDenied, "%w: it is wrong, has expired or was revoked", access.ErrBadToken)
)

// Disk is where a peer keeps what it last knew of the tokens.
type Disk interface {
	Get(key []byte) (value []byte, found bool, err error)
	Write(ops ...store.Op) error
}

// VerifierConfig names what a Verifier is built on.
type VerifierConfig struct {
	// Read returns one record of the ledger, or nil.
	Read   func(ctx context.Context, name string) ([]byte, error)
	Disk   Disk
	Now    func() time.Time
	Logger *slog.Logger
}

// Verifier tells who bears a token. While it cannot read the ledger it goes by
// what it last knew, also after a restart.
type Verifier struct {
	cfg     VerifierConfig
	guesses *guesses.Limiter
	workers *run.Group
	follow  sync.Once
	wake    chan struct{}
	// firstRead is closed when the first attempt to read the ledger has ended.
	firstRead chan struct{}
	digest    []byte // of the table in use; only poll touches it

	mu       sync.Mutex
	known    map[string]*known // by ID
	nextRead chan struct{}     // closed when a read that has not begun yet has ended
}

type known struct {
	info   *kithv1.TokenInfo
	hash   access.TokenHash
	caller *access.Caller
}

// NewVerifier returns a Verifier that costs nothing until Follow or its first token.
func NewVerifier(cfg VerifierConfig) *Verifier {
	v := &Verifier{cfg: cfg, guesses: guesses.New(), wake: make(chan struct{}, 1), firstRead: make(chan struct{})}
	v.nextRead = v.firstRead
	v.workers, _ = run.NewGroup()
	return v
}

// Follow keeps the tokens current from now on, so that they are known if the peer is cut off.
func (v *Verifier) Follow() { v.follow.Do(func() { v.workers.Start(v.poll) }) }

// Close stops following.
func (v *Verifier) Close() error { return v.workers.Close() }

// Authenticate returns the bearer of a token that came from HOST:PORT, or an error
// with access.ErrBadToken. A right token is never held back: no run of guesses
// could find it, and a guesser must not lock out those behind the same address.
func (v *Verifier) Authenticate(ctx context.Context, remote, token string) (*access.Caller, error) {
	if token == "" {
		return nil, errMissing
	}
	hash := access.HashToken(token)
	if k := v.lookUp(ctx, hash.ID()); k != nil && subtle.ConstantTimeCompare(k.hash[:], hash[:]) == 1 {
		return k.caller, nil
	}
	if !v.guesses.Admit(remote, false) {
		run.Sleep(ctx, guessDelay)
	}
	return nil, errUnknown
}

// lookUp reads the ledger before it gives up on a token, which may be brand new.
func (v *Verifier) lookUp(ctx context.Context, id string) *known {
	v.Follow()
	v.await(ctx, v.firstRead)
	k, nextRead := v.current(id)
	if k == nil {
		run.Wake(v.wake)
		v.await(ctx, nextRead)
		k, _ = v.current(id)
	}
	return k
}

func (v *Verifier) await(ctx context.Context, read <-chan struct{}) {
	select {
	case <-read:
	case <-ctx.Done():
	case <-v.workers.Context().Done():
	}
}

func (v *Verifier) current(id string) (_ *known, nextRead <-chan struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if k := v.known[id]; k != nil && !expired(k.info, v.cfg.Now()) {
		return k, v.nextRead
	}
	return nil, v.nextRead
}

func (v *Verifier) poll(ctx context.Context) {
	for first := true; ctx.Err() == nil; first = false {
		v.mu.Lock()
		read := v.nextRead
		v.nextRead = make(chan struct{})
		v.mu.Unlock()
		// The saved table counts only if the ledger is out of reach: it may hold a revoked token.
		if err := v.refresh(ctx); err != nil && first {
			v.loadSaved()
		}
		v.endExpired()
		close(read)
		run.Sleep(ctx, minPause)
		select {
		case <-v.wake:
		case <-time.After(pollEvery - minPause):
		case <-ctx.Done():
		}
	}
}

func (v *Verifier) refresh(ctx context.Context) error {
	read := func(name string) ([]byte, error) {
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		return v.cfg.Read(ctx, name)
	}
	digest, err := read(digestName)
	if err != nil || v.digest != nil && bytes.Equal(digest, v.digest) {
		return err
	}
	var raw []byte
	if len(digest) > 0 {
		if raw, err = read(tableName); err != nil {
			return err
		}
	}
	if err := v.use(raw); err != nil {
		return err
	}
	if err := v.cfg.Disk.Write(store.Op{Key: []byte(savedKey), Value: raw}); err != nil {
		v.cfg.Logger.Warn("cannot save the list of tokens; after a restart without a quorum, an older one would be used", "error", err)
	}
	return nil
}

func (v *Verifier) loadSaved() {
	raw, _, err := v.cfg.Disk.Get([]byte(savedKey))
	if err == nil {
		err = v.use(raw)
	}
	if err != nil {
		v.cfg.Logger.Warn("no token is accepted until the main group has a quorum", "error", err)
	}
}

// use replaces the known tokens, and ends the calls of those that are gone.
func (v *Verifier) use(raw []byte) error {
	table, err := decodeTable(raw)
	if err != nil {
		return err
	}
	v.digest = []byte{}
	if len(raw) > 0 {
		digest := sha256.Sum256(raw)
		v.digest = digest[:]
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	before := v.known
	v.known = map[string]*known{}
	for _, t := range table.Tokens {
		grants := grantsOf(t)
		k := &known{info: t.Info}
		copy(k.hash[:], t.Hash)
		id := k.hash.ID()
		k.caller = access.NewCaller(access.Token, id, t.GetInfo().GetName(), grants)
		if old := before[id]; old != nil {
			k.caller = old.caller
		}
		v.known[id] = k
	}
	for id, k := range before {
		if v.known[id] == nil {
			k.caller.End(errUnknown)
		}
	}
	return nil
}

// endExpired gives each expired token a fresh caller, in case it was the clock that was wrong.
func (v *Verifier) endExpired() {
	v.mu.Lock()
	defer v.mu.Unlock()
	for id, k := range v.known {
		if expired(k.info, v.cfg.Now()) {
			grants, _ := k.caller.Grants()
			k.caller.End(errUnknown)
			v.known[id] = &known{k.info, k.hash, access.NewCaller(access.Token, id, k.caller.Name, grants)}
		}
	}
}
