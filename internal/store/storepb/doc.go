// Package storepb holds the header that gives a store its format version.
package storepb
