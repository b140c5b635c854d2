// Package spreadpb holds the updates of non-uniform dissemination.
package spreadpb
