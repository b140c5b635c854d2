package kith

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"example.com/kith/api"
	"example.com/kith/internal/store"
	"example.com/kith/overlay/admission"
	"example.com/kith/replication/backup"
	"example.com/kith/replication/causal"
	"example.com/kith/replication/fragments"
)

// Salvaged says what Salvage has saved, and what it has not.
type Salvaged struct {
	Group   string `json:"group"`
	Objects uint64 `json:"objects"`
	// Lost names the objects that are known to be left out.
	Lost []string `json:"lost"`
	// Doubts say in words what else may be missing or out of date.
	Doubts []string `json:"doubts"`
	// OtherGroups names the groups that the store holds too.
	OtherGroups []string `json:"other_groups"`
}

// Salvage writes a backup of whatever is readable of one group in a damaged store,
// and changes none of its files. dir is the store, or its data directory. No peer
// may be using that store. The group "" is main.
func Salvage(dir, group string, out io.Writer) (Salvaged, error) {
	result := Salvaged{Group: cmp.Or(group, api.MainGroup), OtherGroups: []string{}}
	dir, err := findStore(dir)
	if err != nil {
		return result, err
	}
	remains, err := store.ReadRemains(dir)
	if err != nil {
		return result, fmt.Errorf("reading the store in %s: %w", dir, err)
	}
	defer remains.Close()
	strict, err := backup.Salvage(remains)
	weak, weakErr := causal.Salvage(remains)
	if err := errors.Join(err, weakErr); err != nil {
		return result, err
	}
	groups := slices.Concat(weak, strict)
	for _, g := range groups {
		if g.Group != result.Group && !slices.Contains(result.OtherGroups, g.Group) {
			result.OtherGroups = append(result.OtherGroups, g.Group)
		}
	}
	slices.Sort(result.OtherGroups)
	i := slices.IndexFunc(groups, func(g backup.Salvageable) bool { return g.Group == result.Group })
	switch {
	case len(groups) == 0:
		return result, api.Errorf(api.ErrNotFound, "nothing of any group can be read in %s; a peer starts without a store that is renamed or removed", dir)
	case i < 0:
		return result, api.Errorf(api.ErrNotFound, "nothing of the group %q can be read in %s; choose among %q with --group", result.Group, dir, result.OtherGroups)
	}
	dataDir := filepath.Dir(dir)
	network, networkErr := admission.NetworkIDIn(dataDir)
	saved, err := groups[i].Write(out, remains, network, filepath.Join(dataDir, fragments.Dir))
	result.Objects, result.Lost, result.Doubts = saved.Objects, append([]string{}, saved.Lost...), append([]string{}, saved.Doubts...)
	if networkErr != nil && result.Group == api.MainGroup {
		result.Doubts = append(result.Doubts, "the store is not in its data directory, so a restore leaves out the network's own records")
	}
	return result, err
}

// SetAsideStore renames the store of a peer that is not running, so that the peer
// starts with an empty one. It returns the new name. dir is as for Salvage.
func SetAsideStore(dir string) (string, error) {
	dir, err := findStore(dir)
	if err != nil {
		return "", err
	}
	if filepath.Base(dir) != storeDir { // it has been already
		return dir, nil
	}
	return store.SetAside(dir)
}

func findStore(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil || store.IsStore(dir) {
		return dir, err
	}
	inside := filepath.Join(dir, storeDir)
	stores := slices.DeleteFunc(append(store.SetAsideFrom(inside), inside), func(dir string) bool { return !store.IsStore(dir) })
	switch len(stores) {
	case 0:
		return "", api.Errorf(api.ErrNotFound, "%s holds no store that this user can read; name a data directory, or its store.damaged", dir)
	case 1:
		return stores[0], nil
	}
	return "", api.Errorf(api.ErrInvalid, "%s holds several stores; name one of %s", dir, strings.Join(stores, ", "))
}
