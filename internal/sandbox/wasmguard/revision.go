package wasmguard

// Revision is a hash of this package's other sources, which a test keeps current.
// It is part of every cache key, so that a module admitted by older rules is never reused.
const Revision = "5797599b1df53c0c"
