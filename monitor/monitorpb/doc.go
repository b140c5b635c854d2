// Package monitorpb holds what the monitor remembers across a restart.
package monitorpb
