// Package conformance holds the tests that tie the Devices together.
//
// One suite states engine.Device's contract, and runs on the simulator and on the
// real binding. The binding runs over the fake driver or, with
// GPUPOLICY_TEST_GPU=1, on a real card. The engine's own tests over real bytes
// are here too.
package conformance
