// Package soak holds the long test of the whole pool: on the fake driver for a
// few seconds, and with GPUPOLICY_TEST_GPU=1 on a card for as long as -soak says.
package soak
