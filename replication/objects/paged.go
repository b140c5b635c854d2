package objects

import (
	"cmp"
	"slices"

	kithv1 "example.com/kith/api/kith/v1"
	pb "example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/types"
)

// paged are the queues and sets that a transaction changes page by page, at a
// replica. Any other use of an object goes through the Copy, with its whole value.
type paged []*collection

type collection struct {
	cells *cells
	key   string
	cell  *pb.Cell
	items *types.Items // nil until it is first used
}

// maxPaged bounds the values that one transaction may have to cut into pages.
const maxPaged = 16

// pagedIn returns the objects on which all steps are operations of a queue, or all are
// those of a set. Reading a set sorts its items, which a queue's operation must not see.
func (ops Operations) pagedIn(c *cells, txn *kithv1.TxnRequest) (found paged) {
	onItems := func(step *kithv1.Step) *types.ItemsOp { return ops.known[step.GetCall().GetOp()].OnItems }
	if !slices.ContainsFunc(txn.GetSteps(), func(step *kithv1.Step) bool { return onItems(step) != nil }) {
		return nil
	}
	kinds, otherwise := map[string]string{}, map[string]bool{}
	for _, step := range txn.Steps {
		name, op := step.GetName(), onItems(step)
		if op != nil && cmp.Or(kinds[name], op.Kind) == op.Kind {
			kinds[name] = op.Kind
		} else {
			otherwise[name] = true
		}
	}
	for _, step := range txn.Steps {
		key := UserPrefix + step.GetName()
		if len(found) < maxPaged && !otherwise[step.GetName()] && c.mayHavePieces(key) && found.find(key) == nil {
			found = append(found, &collection{cells: c, key: key})
		}
	}
	return found
}

func (p paged) find(key string) *collection {
	if i := slices.IndexFunc(p, func(l *collection) bool { return l.key == key }); i >= 0 {
		return p[i]
	}
	return nil
}

func (l *collection) open(kind string) (err error) {
	c := l.cells
	l.cell = c.cell(l.key)
	c.clear(l.cell, false)
	if err := cmp.Or(c.err, RefuseLarge(l.key[len(UserPrefix):], entryOf(l.key, l.cell))); err != nil {
		return err
	}
	if len(l.cell.Pieces) <= 1 {
		l.items, err = types.ParseItems(c.value(l.key, l.cell), l.cell.Version != 0, kind)
		return err
	}
	l.items = &types.Items{Sorted: l.cell.Sorted, Load: func(stored int) ([]byte, error) { return c.piece(l.key, l.cell.Pieces[stored]), c.err }}
	for i, piece := range l.cell.Pieces {
		l.items.Pages = append(l.items.Pages, &types.Page{Stored: i, Count: int(piece.Items), Size: int(piece.Size)})
	}
	return nil
}

func (l *collection) call(op *types.ItemsOp, args []byte) ([]byte, error) {
	if l.items == nil {
		if err := l.open(op.Kind); err != nil {
			return nil, err
		}
	}
	result, err := op.Run(l.items, args)
	if err == nil && l.items.Changed {
		err = checkValueSize(l.items.Size())
	}
	return result, err
}

// store writes what the transaction has changed.
func (p paged) store() {
	for _, l := range p {
		switch c := l.cells; {
		case l.items == nil || !l.items.Changed || !c.clear(l.cell, true):
		case len(l.items.Pages) <= 1:
			c.install(l.cell, &pb.Change{Key: []byte(l.key), Value: l.items.Text(), Expires: l.cell.Expires}, 0)
		default:
			l.storePages()
		}
	}
}

func (l *collection) storePages() {
	c, pieces := l.cells, make([]*pb.Piece, len(l.items.Pages))
	for i, page := range l.items.Pages {
		if page.Stored != types.Unstored {
			pieces[i] = l.cell.Pieces[page.Stored]
		}
	}
	// Taking the lowest free id reuses keys, where new ones would leave tombstones.
	taken, id := idsOf(pieces), uint32(0)
	for i, page := range l.items.Pages {
		if pieces[i] != nil {
			continue
		}
		for ; len(taken) > 0 && taken[0] == id; id++ {
			taken = taken[1:]
		}
		pieces[i] = c.putPiece(l.key, id, page.Text())
		pieces[i].Items = uint32(page.Count)
		id++
	}
	c.dropPieces(l.key, l.cell.Pieces, pieces)
	c.view.Put(l.key, encodeCell(&pb.Cell{Pieces: pieces, Sorted: l.items.Sorted, Expires: l.cell.Expires, Writer: c.writer}))
}
