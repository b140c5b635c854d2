package expr

import (
	"math"
	"strconv"
	"strings"
	"time"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"
)

// variables shows a subject to CEL.
type variables struct{ *Subject }

func (variables) Parent() interpreter.Activation { return nil }

func (v variables) ResolveName(name string) (any, bool) {
	switch name {
	case "name":
		return v.Name, true
	case "peer_name":
		return v.PeerName, true
	case "peer_id":
		return v.PeerID, true
	case "attrs":
		return typedMap{textMap(v.Attrs)}, true
	case "labels":
		return typedMap{textMap(v.Labels)}, true
	case asText + "attrs":
		return textMap(v.Attrs), true
	case asText + "labels":
		return textMap(v.Labels), true
	case "arp.availability":
		return v.ARP.Availability, true
	case "arp.reliability":
		return v.ARP.Reliability, true
	case "arp.performance":
		return v.ARP.Performance, true
	case "arp.score":
		return v.ARP.Score, true
	case "rtt_ms":
		return float64(v.RTT) / float64(time.Millisecond), v.RTT >= 0
	}
	return nil, false
}

func textMap(m map[string]string) traits.Mapper {
	return types.NewStringStringMap(types.DefaultTypeAdapter, m)
}

// typedMap reads values that look like numbers or booleans as such.
type typedMap struct{ traits.Mapper }

func (m typedMap) Find(key ref.Val) (ref.Val, bool) {
	value, found := m.Mapper.Find(key)
	return typed(value), found
}

func (m typedMap) Get(key ref.Val) ref.Val { return typed(m.Mapper.Get(key)) }

// maxExact bounds the integers that a float64 holds exactly.
const maxExact = 1 << 53

func typed(value ref.Val) ref.Val {
	text, ok := value.(types.String)
	if !ok {
		return value
	}
	if text == "true" || text == "false" {
		return types.Bool(text == "true")
	}
	// ParseFloat also takes words such as "inf", and hexadecimal.
	if strings.Trim(string(text), "0123456789+-.eE") != "" {
		return text
	}
	number, err := strconv.ParseFloat(string(text), 64)
	if err != nil {
		return text
	}
	if math.Abs(number) >= maxExact {
		if whole, err := strconv.ParseInt(string(text), 10, 64); err == nil {
			return types.Int(whole)
		}
	}
	return types.Double(number)
}
