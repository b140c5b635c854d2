package spec

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"example.com/kith/consensus/quorum"
)

// Examples shows one of each short form.
const Examples = "majority, read-one-write-all, zones, auto, grid:3x3, tree:2x3, hierarchy:3x3 or weighted:2,1,1,1"

// shapes maps a short form's name to the reader of what follows the colon.
var shapes = map[string]func(args string) (quorum.Plan, error){
	Majority:        func(args string) (quorum.Plan, error) { return sized(args, quorum.Equal) },
	ReadOneWriteAll: func(args string) (quorum.Plan, error) { return sized(args, quorum.ReadOneWriteAll) },
	Zones:           zones,
	"grid":          grid,
	"tree":          tree,
	"hierarchy":     hierarchy,
}

const weightedForm = "weighted"

func splitForm(text string) (name, args string) {
	name, args, _ = strings.Cut(text, ":")
	name = strings.ToLower(strings.TrimSpace(name))
	if name == "rowa" {
		name = ReadOneWriteAll
	}
	return name, strings.TrimSpace(args)
}

// IsShort reports whether text begins like a short form.
func IsShort(text string) bool {
	name, _ := splitForm(text)
	return shapes[name] != nil || name == weightedForm || name == Auto
}

// Parse reads a short form.
func Parse(text string) (s Spec, err error) {
	switch name, args := splitForm(text); {
	case name == weightedForm:
		s, err = weighted(args)
	case name == Auto && args == "":
		s.Form = Auto
	case name == Auto:
		var share float64
		share, err = Chance(args)
		s.Form = fmt.Sprintf("%s:%v", Auto, share)
	case shapes[name] == nil:
		return s, invalid("%.80q is not a quorum system; use %s", text, Examples)
	case args == "" && (name == Majority || name == ReadOneWriteAll || name == Zones):
		s.Form = name
	default:
		args = strings.NewReplacer(" ", "", "X", "x", "×", "x").Replace(args)
		s.Form = name + ":" + args
		s.Plan, err = shapes[name](args)
	}
	if err != nil {
		return Spec{}, invalid("%.80s: %w", text, err)
	}
	return s, nil
}

// DefaultReadShare is the share of reads that advice assumes.
const DefaultReadShare = 0.5

// ReadShare reports whether a form is auto[:SHARE], and returns the share.
func ReadShare(form string) (share float64, auto bool) {
	name, args := splitForm(form)
	if share, err := Chance(args); err == nil {
		return share, name == Auto
	}
	return DefaultReadShare, name == Auto
}

var errTooMany = fmt.Errorf("that is more than the limit of %d nodes", quorum.MaxMembers)

// sizes reads numbers between separators: count of them, or any number if 0.
func sizes(args, separator string, count int, expected string) (numbers []int, err error) {
	for field := range strings.SplitSeq(args, separator) {
		n, err := strconv.Atoi(field)
		if err != nil || n < 1 {
			return nil, fmt.Errorf("expected %s", expected)
		}
		numbers = append(numbers, n)
		if n > quorum.MaxMembers || len(numbers) > quorum.MaxMembers {
			return nil, errTooMany
		}
	}
	if count > 0 && len(numbers) != count {
		return nil, fmt.Errorf("expected %s", expected)
	}
	return numbers, nil
}

// factors is like sizes, for numbers whose product is the number of members.
func factors(args string, count int, expected string) ([]int, error) {
	numbers, err := sizes(args, "x", count, expected)
	product := 1
	for _, n := range numbers {
		product *= n
		if product > quorum.MaxMembers {
			return nil, errTooMany
		}
	}
	return numbers, err
}

func sized(args string, shape func(int) quorum.Plan) (quorum.Plan, error) {
	n, err := factors(args, 1, "the number of nodes")
	if err != nil {
		return quorum.Plan{}, err
	}
	return shape(n[0]), nil
}

func grid(args string) (quorum.Plan, error) {
	n, err := factors(args, 2, "ROWSxCOLUMNS, as in grid:3x3")
	if err != nil {
		return quorum.Plan{}, err
	}
	return quorum.Grid(n[0], n[1]), nil
}

func hierarchy(args string) (quorum.Plan, error) {
	n, err := factors(args, 0, "the parts at each level, as in hierarchy:3x3x3")
	if err != nil {
		return quorum.Plan{}, err
	}
	return quorum.Hierarchy(n...), nil
}

func tree(args string) (quorum.Plan, error) {
	const expected = "CHILDRENxLEVELS with at least 2 children, as in tree:2x3 for 7 nodes"
	n, err := sizes(args, "x", 2, expected)
	switch {
	case err != nil:
		return quorum.Plan{}, err
	case n[0] < 2:
		return quorum.Plan{}, fmt.Errorf("expected %s", expected)
	case n[1] > 6 || n[0] > 8 && n[1] > 2 || quorum.TreeSize(n[0], n[1]) > quorum.MaxMembers: // in steps, lest it overflow
		return quorum.Plan{}, errTooMany
	}
	return quorum.Tree(n[0], n[1]), nil
}

func zones(args string) (quorum.Plan, error) {
	const expected = "ZONESxNODES or each zone's size, as in zones:3x3 or zones:3,3,1"
	if strings.Contains(args, "x") {
		n, err := factors(args, 2, expected)
		if err != nil {
			return quorum.Plan{}, err
		}
		return quorum.Hierarchy(n...), nil
	}
	n, err := sizes(args, ",", 0, expected)
	if err != nil || len(n) < 2 { // zones:3 could mean three zones, or one zone of three
		return quorum.Plan{}, fmt.Errorf("expected %s", expected)
	}
	var zone []int
	for i, size := range n {
		zone = append(zone, slices.Repeat([]int{i}, size)...)
	}
	if len(zone) > quorum.MaxMembers {
		return quorum.Plan{}, errTooMany
	}
	return quorum.Zones(zone), nil
}

// weighted reads [PEER=]VOTES,... and then, after colons, read=N and write=N.
func weighted(args string) (s Spec, err error) {
	parts := strings.Split(args, ":")
	var level level
	for field := range strings.SplitSeq(parts[0], ",") {
		peer, vote, err := assignment(field)
		if err != nil {
			return s, err
		}
		level.Votes = append(level.Votes, []whole{vote})
		if peer != "" {
			s.Peers = append(s.Peers, peer)
		}
	}
	if len(s.Peers) > 0 && len(s.Peers) < len(level.Votes) {
		return s, fmt.Errorf("name a peer for every vote, or for none")
	}
	for _, part := range parts[1:] {
		switch key, votes, err := assignment(part); {
		case err == nil && key == "read" && level.Read == nil:
			level.Read = []whole{votes}
		case err == nil && key == "write" && level.Write == nil:
			level.Write = []whole{votes}
		default:
			return s, fmt.Errorf("expected read=VOTES or write=VOTES once each, not %q", part)
		}
	}
	l, err := level.complete()
	if err != nil {
		return s, err
	}
	s.Plan = quorum.Plan{Levels: []quorum.Level{l}, ReadDims: 1, WriteDims: 1}
	s.Form = Weighted(nil, slices.Concat(l.Votes...), l.Read[0], l.Write[0])
	return s, checkPeers(s.Peers)
}

func assignment(field string) (key string, value whole, err error) {
	key, number, named := strings.Cut(field, "=")
	if !named {
		key, number = "", key
	}
	if value.UnmarshalText([]byte(number)) != nil {
		err = fmt.Errorf("expected votes, as in weighted:2,1,1,1 or weighted:ada=2,bo=1,cy=1,di=1:read=2, not %q", field)
	}
	return strings.TrimSpace(key), value, err
}

// Weighted writes the short form of weighted votes. peers may be nil; no name
// may hold a colon, a comma or an equals sign.
func Weighted(peers []string, votes []int, read, write int) string {
	fields := make([]string, len(votes))
	for i, vote := range votes {
		fields[i] = strconv.Itoa(vote)
		if peers != nil {
			fields[i] = peers[i] + "=" + fields[i]
		}
	}
	return fmt.Sprintf("%s:%s:read=%d:write=%d", weightedForm, strings.Join(fields, ","), read, write)
}
