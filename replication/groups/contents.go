package groups

import (
	"context"
	"slices"
	"strings"

	"example.com/kith/consensus/commit"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/routing"
)

// contentKinds name what a group can hold, by the prefix of its keys. An empty
// name is for what a feature leaves behind, and nobody would miss. Keys that are
// not listed count, so that a new feature's are safe.
var contentKinds = map[string]string{
	objects.UserPrefix:       "objects",
	objects.UploadPrefix:     "a large object that is being put",
	objects.OrphanPrefix:     "",
	objects.CommittedPrefix:  "",
	objects.LogHeadKey:       "",
	objects.LogPrefix + "l/": "leases",
	objects.LogPrefix + "r/": "a history",

	objects.SpacePrefix + objects.LineSpace + "/":  "a lock",
	objects.SpacePrefix + objects.GrantSpace + "/": "",
	objects.SpacePrefix + objects.UsedSpace + "/":  "",
	objects.SpacePrefix + "topic/e/":               "topics' messages",
	objects.TopicGapsKey:                           "",
	objects.TopicHeadKey:                           "",
	objects.SpacePrefix + "topic/r/":               "",
	objects.SpacePrefix + "task/":                  "tasks",
	objects.SpacePrefix + "checkpoint/":            "a computation's checkpoint",
}

// kindOf returns a key's kind, and the prefix that all of that kind have.
func kindOf(key string) (kind, prefix string) {
	for prefix, kind := range contentKinds {
		if strings.HasPrefix(key, prefix) {
			return kind, prefix
		}
	}
	space, _, _ := strings.Cut(key, "/")
	return "the records of " + space[len(objects.SpacePrefix):], space + "/"
}

// Contents asks a quorum what a group holds, and returns "" if it is empty.
func Contents(ctx context.Context, client *objects.Client, group string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*routing.ConfirmTimeout)
	defer cancel()
	var kinds []string
	for _, prefix := range []string{objects.UserPrefix, objects.SpacePrefix, objects.UploadPrefix} {
		for from, end := prefix, commit.PrefixEnd(prefix); from != "" && from < end; {
			list := &objectpb.List{Start: []byte(from), End: []byte(end), Limit: 1}
			result, err := client.Once(ctx, group, &objectpb.Command{Action: &objectpb.Command_List{List: list}})
			if err != nil && len(kinds) == 0 {
				return "", err
			}
			from = string(result.GetNext())
			if len(result.GetEntries()) > 0 {
				kind, ofKind := kindOf(string(result.Entries[0].Key))
				kinds, from = slices.DeleteFunc(append(kinds, kind), func(kind string) bool { return kind == "" }), commit.PrefixEnd(ofKind)
			}
		}
	}
	return strings.Join(kinds, ", "), nil
}
