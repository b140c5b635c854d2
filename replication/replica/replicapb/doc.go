// Package replicapb holds the requests between peers about replica groups.
package replicapb
