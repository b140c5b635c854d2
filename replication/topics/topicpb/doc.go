// Package topicpb holds the stored log of topics and the requests within their multicast trees.
package topicpb
