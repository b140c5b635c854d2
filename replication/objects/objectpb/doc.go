// Package objectpb holds stored objects, and the commands and results of transactions on them.
package objectpb
