// Package commitpb holds the commit protocol's messages and a replica's stored state.
package commitpb
