// Package orderedpb holds the rows of an ordered group, and the requests for its history.
package orderedpb
