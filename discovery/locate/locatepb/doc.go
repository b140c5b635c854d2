// Package locatepb holds the messages of resource location and forwarding.
package locatepb
