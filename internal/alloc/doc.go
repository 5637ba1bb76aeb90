// Package alloc is the allocator's body. Package engine is its public face.
//
// An Engine has a pool for each device, and a pool is made of parts that each own their
// fields: see pool.go. To follow a request, read alloc.go, then recover.go and grow.go.
// Read lock.go before adding a wait. docs/glossary.md defines the words, and
// docs/design.md gives the reasons.
package alloc
