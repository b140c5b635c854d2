// Package causalpb holds what the copies of causal and slow groups store and exchange.
package causalpb
