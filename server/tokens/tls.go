package tokens

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"example.com/kith/internal/access"
	"example.com/kith/internal/store"
)

const tlsKeyKey = "tokens/tls-key"

// certificates chooses what to show each client.
type certificates struct {
	verifier  *Verifier
	key       *ecdsa.PrivateKey
	publicKey []byte // as SubjectPublicKeyInfo
	own       *tls.Certificate
	operators atomic.Pointer[tls.Certificate]
}

// newCertificates keeps its key on disk, so that other clients can pin it.
func newCertificates(verifier *Verifier) (c *certificates, err error) {
	c = &certificates{verifier: verifier}
	if c.key, err = loadKey(verifier.cfg.Disk); err != nil {
		return nil, fmt.Errorf("cannot load the API's TLS key: %w", err)
	}
	if c.publicKey, err = x509.MarshalPKIXPublicKey(c.key.Public()); err != nil {
		return nil, err
	}
	c.own, err = c.selfSigned("")
	return c, err
}

func loadKey(disk Disk) (*ecdsa.PrivateKey, error) {
	raw, found, err := disk.Get([]byte(tlsKeyKey))
	if err != nil {
		return nil, err
	}
	if found {
		return x509.ParseECPrivateKey(raw)
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if raw, err = x509.MarshalECPrivateKey(key); err != nil {
		return nil, err
	}
	return key, disk.Write(store.Op{Key: []byte(tlsKeyKey), Value: raw})
}

func (c *certificates) selfSigned(proof string) (*tls.Certificate, error) {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "kith", SerialNumber: proof}, DNSNames: []string{"kith"},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC), // no expiry, by RFC 5280
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, c.key.Public(), c.key)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: c.key}, err
}

// pin is the own key as curl's --pinnedpubkey takes it.
func (c *certificates) pin() string {
	hash := sha256.Sum256(c.publicKey)
	return "sha256//" + base64.StdEncoding.EncodeToString(hash[:])
}

// choose proves this peer to a client that names a known token. Others get the
// operator's certificate, if there is one.
func (c *certificates) choose(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	for _, protocol := range hello.SupportedProtos {
		if id, asks := strings.CutPrefix(protocol, access.ProofProtocol); asks {
			if k := c.verifier.lookUp(hello.Context(), id); k != nil {
				return c.selfSigned(k.hash.Proof(c.publicKey))
			}
			break
		}
	}
	if operators := c.operators.Load(); operators != nil {
		return operators, nil
	}
	return c.own, nil
}
