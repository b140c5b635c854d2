// Package kithv1 holds the messages of the control API, generated from the schema
// beside it. Go programs will find package client easier.
package kithv1
