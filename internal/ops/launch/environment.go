package launch

import (
	"slices"
	"strings"
)

// An environment is NAME=VALUE entries, in the order in which they came.
type environment []string

func (e environment) get(name string) string {
	for _, entry := range e {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

// set removes a variable whose value is empty.
func (e *environment) set(name, value string) {
	*e = slices.DeleteFunc(*e, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
	if value != "" {
		*e = append(*e, name+"="+value)
	}
}

// joinList joins the parts of a search path. An empty one would mean the current folder.
func joinList(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ":")
}
