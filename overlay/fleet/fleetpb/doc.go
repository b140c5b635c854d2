// Package fleetpb holds the messages of waves, queries, broadcasts and elections.
package fleetpb
