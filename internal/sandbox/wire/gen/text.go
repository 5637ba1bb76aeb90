package main

import (
	"fmt"
	"regexp"
	"strings"
)

// A source is a file being written.
type source struct{ strings.Builder }

func newSource() *source {
	s := new(source)
	s.WriteString(banner)
	return s
}

func (s *source) line(format string, args ...any) {
	fmt.Fprintf(s, format+"\n", args...)
}

// comment writes each line of doc after prefix.
func (s *source) comment(prefix, doc string) {
	for line := range strings.Lines(doc) {
		s.line("%s %s", prefix, strings.TrimSpace(line))
	}
}

var wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])|([A-Z])([A-Z][a-z])`)

// snake turns HookOOMRetry into hook_oom_retry.
func snake(name string) string {
	for wordStart.MatchString(name) {
		name = wordStart.ReplaceAllString(name, "${1}${3}_${2}${4}")
	}
	return strings.ToLower(name)
}

func shout(name string) string { return strings.ToUpper(snake(name)) }

func unexported(name string) string { return strings.ToLower(name[:1]) + name[1:] }
