package discovery

import (
	"strings"

	"example.com/kith/discovery/locate"
	"example.com/kith/discovery/locate/locatepb"
)

// maxHostName is the longest resource name that fits before .resource.kith in DNS.
const maxHostName = 253 - len(".resource."+zone)

// parentKeys returns the domains above a name, such as prod for api.prod. A peer
// holds them in a namespace of their own, so that DNS can tell a name that has
// others below it from one that does not exist.
func parentKeys(name string) (keys []locate.Key) {
	if len(name) > maxHostName {
		return nil
	}
	for {
		_, name, _ = strings.Cut(name, ".")
		if name == "" {
			return keys
		}
		keys = append(keys, parentKey(name))
	}
}

func parentKey(domain string) locate.Key {
	return locate.Key{Space: locatepb.Space_SPACE_PARENT, Name: locate.Fold(domain)}
}

// parents has, for each domain that this peer holds, the listed names below it.
type parents map[locate.Key]map[string]bool

func (p parents) add(m *locate.Machine, name string) {
	for _, key := range parentKeys(name) {
		if p[key] == nil {
			p[key] = map[string]bool{}
			m.Put(&locatepb.Location{Space: key.Space, Name: key.Name, Holder: []byte(m.Self)})
		}
		p[key][name] = true
	}
}

func (p parents) remove(m *locate.Machine, name string) {
	for _, key := range parentKeys(name) {
		delete(p[key], name)
		if len(p[key]) == 0 {
			delete(p, key)
			m.Delete(key)
		}
	}
}
