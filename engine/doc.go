// Package engine hands out device memory, as a policy advises.
//
// A block is a range of addresses over pages, and a page is one physical
// allocation from the driver. A page with no live block on it is cached: it can
// be reused where it is, put under another address, or released. A page can also
// be host memory under a device address, which is how data is evicted while
// pointers stay valid. Each device has one pool, made at its first use.
//
// Where the policy has no opinion, or has faulted, the engine creates what is
// missing; when refused it uses its cache, waits for queued work, and fails.
//
// Most programs use package gpupolicy, which wires an Engine to the CUDA driver
// and to a policy.
package engine
