//go:build !cgo

package launch

// Without C, only SIGHUP and SIGINT stay ignored, which Go's runtime sees to.
func restoreInherited() {}
