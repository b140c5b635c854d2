// Package lockpb holds a lock's stored record and the messages of token mode.
package lockpb
