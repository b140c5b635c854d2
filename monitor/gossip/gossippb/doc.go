// Package gossippb holds the membership protocol's messages.
package gossippb
