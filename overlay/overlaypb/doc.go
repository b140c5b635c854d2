// Package overlaypb holds the overlay's certificates, tokens, handshakes and envelopes.
package overlaypb
