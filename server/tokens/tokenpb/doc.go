// Package tokenpb holds the stored form of the API's tokens.
package tokenpb
