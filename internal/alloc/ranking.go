package alloc

import (
	"slices"

	"github.com/google/btree"
)

// A rank orders items by its first number, then its second, then its third. No two in a ranking are equal.
type rank [3]uint64

// A ranking keeps items in order, so that either end is at hand without a sort. The zero value is empty.
type ranking[T any] struct{ tree *btree.BTreeG[ranked[T]] }

type ranked[T any] struct {
	rank rank
	item T
}

func (r *ranking[T]) put(at rank, item T) {
	if r.tree == nil {
		const degree = 16 // arbitrary
		r.tree = btree.NewG(degree, func(a, b ranked[T]) bool { return slices.Compare(a.rank[:], b.rank[:]) < 0 })
	}
	r.tree.ReplaceOrInsert(ranked[T]{at, item})
}

// remove ignores a rank that nothing has.
func (r *ranking[T]) remove(at rank) {
	if r.tree != nil {
		r.tree.Delete(ranked[T]{rank: at})
	}
}

func (r *ranking[T]) lowestFirst(yield func(T) bool) {
	if r.tree != nil {
		r.tree.Ascend(func(n ranked[T]) bool { return yield(n.item) })
	}
}

func (r *ranking[T]) highestFirst(yield func(T) bool) {
	if r.tree != nil {
		r.tree.Descend(func(n ranked[T]) bool { return yield(n.item) })
	}
}
