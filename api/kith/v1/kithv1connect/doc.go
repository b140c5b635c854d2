// Package kithv1connect holds the generated clients and handlers of the control API.
package kithv1connect
