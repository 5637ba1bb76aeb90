package cudriver

import (
	"slices"
	"sync"
)

// A NotedContext is one that the program made itself. Its kernels can reach the
// pool's pages, and the driver has no call that lists such contexts.
type NotedContext struct {
	context Context

	life      sync.RWMutex // held for reading around each use
	forgotten bool
}

var noted struct {
	sync.Mutex
	list []*NotedContext
}

// NoteContext has waits for all work include a context from cuCtxCreate. Call it
// before the program gets the handle. It calls no driver, and needs no Init.
// A green context needs no note, since its primary context covers it.
func NoteContext(c Context) {
	noted.Lock()
	defer noted.Unlock()
	if c != noContext && notedAt(c) < 0 {
		noted.list = append(noted.list, &NotedContext{context: c})
	}
}

// ForgetContext comes just before cuCtxDestroy. It returns once the context's work
// has ended and nothing here uses it. It ignores a context that was not noted.
func ForgetContext(c Context) {
	n := FindNoted(c)
	if n == nil {
		return
	}
	// From now on its work counts as ended. If the wait fails, a fault has ended it.
	if load() == nil {
		_ = n.Use(Context.Synchronize)
	}
	n.life.Lock()
	n.forgotten = true
	n.life.Unlock()

	noted.Lock()
	defer noted.Unlock()
	noted.list = slices.DeleteFunc(noted.list, func(other *NotedContext) bool { return other == n })
}

// FindNoted is nil for a context that is not noted.
func FindNoted(c Context) *NotedContext {
	noted.Lock()
	defer noted.Unlock()
	if i := notedAt(c); i >= 0 {
		return noted.list[i]
	}
	return nil
}

func notedAt(c Context) int {
	return slices.IndexFunc(noted.list, func(n *NotedContext) bool { return n.context == c })
}

// NotedContexts lists those of all cards.
func NotedContexts() []*NotedContext {
	noted.Lock()
	defer noted.Unlock()
	return slices.Clone(noted.list)
}

// Use keeps the context from being destroyed during some calls. Once it is forgotten
// Use does nothing: its work has ended, and its events go with it.
func (n *NotedContext) Use(calls func(Context) error) error {
	n.life.RLock()
	defer n.life.RUnlock()
	if n.forgotten {
		return nil
	}
	return calls(n.context)
}
