package placement

import (
	"container/list"
	"iter"
)

// Backlog holds the tasks that wait for a worker. Their batches take turns, so that a large
// one does not hold up those behind it. Its zero value is empty.
type Backlog[T comparable] struct {
	turns   list.List // of *batch, the next first
	batches map[string]*batch
	places  map[T]place
}

type batch struct {
	name  string
	tasks list.List
	turn  *list.Element
}

type place struct {
	batch *batch
	entry *list.Element
}

// Len returns how many tasks wait.
func (b *Backlog[T]) Len() int { return len(b.places) }

// Add puts a task at the end of its batch or, if it has had a turn before, at the front.
// One that is waiting stays where it is.
func (b *Backlog[T]) Add(task T, name string, again bool) {
	if _, waiting := b.places[task]; waiting {
		return
	}
	if b.places == nil {
		b.batches, b.places = map[string]*batch{}, map[T]place{}
	}
	its := b.batches[name]
	if its == nil {
		its = &batch{name: name}
		its.turn, b.batches[name] = b.turns.PushBack(its), its
	}
	entry := its.tasks.PushBack(task)
	if again {
		its.tasks.MoveToFront(entry)
		if its.tasks.Len() == 1 {
			b.turns.MoveToFront(its.turn)
		}
	}
	b.places[task] = place{its, entry}
}

// Remove takes a task out, if it is waiting.
func (b *Backlog[T]) Remove(task T) {
	at, waiting := b.places[task]
	if !waiting {
		return
	}
	delete(b.places, task)
	at.batch.tasks.Remove(at.entry)
	if at.batch.tasks.Len() == 0 {
		b.turns.Remove(at.batch.turn)
		delete(b.batches, at.batch.name)
	}
}

// Served gives the turn of a waiting task's batch to the next.
func (b *Backlog[T]) Served(task T) { b.turns.MoveToBack(b.places[task].batch.turn) }

// All yields the tasks, from the one whose turn it is. Stop after changing the backlog.
func (b *Backlog[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		for turn := b.turns.Front(); turn != nil; turn = turn.Next() {
			for entry := turn.Value.(*batch).tasks.Front(); entry != nil; entry = entry.Next() {
				if !yield(entry.Value.(T)) {
					return
				}
			}
		}
	}
}
