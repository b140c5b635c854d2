package objects

import (
	"slices"
	"strings"

	"example.com/kith/internal/ledger"
)

// The keys of a group that several packages know.
const (
	// PolicyName is the system record that says who should hold the group.
	PolicyName = "policy"
	PolicyKey  = SystemPrefix + PolicyName
	// TopicHeadKey and TopicGapsKey say where the positions of its topics have got to.
	TopicHeadKey = SpacePrefix + "topic/head"
	TopicGapsKey = SpacePrefix + "topic/gaps"
)

// IsUsersData reports whether a key holds what users have written: an object, a
// lock, a message, a task or a plugin.
func IsUsersData(key string) bool {
	if key == TopicHeadKey || key == TopicGapsKey || key == LogHeadKey { // a new incarnation changes them
		return false
	}
	return slices.ContainsFunc([]string{UserPrefix, SpacePrefix, SystemPrefix + ledger.PluginPrefix},
		func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}
