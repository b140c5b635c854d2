// Package fragmentpb holds the messages and records of large values that are stored in fragments.
package fragmentpb
