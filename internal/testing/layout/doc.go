// Package layout has only tests. They check that the module's imports point one way.
package layout
