package launch

import (
	"slices"
	"strings"
)

// An environment is a command's, and knows which of its variables the plan has a hand in.
type environment struct {
	entries []string        // NAME=VALUE, in the order in which they came
	planned map[string]bool // true for those that came with a value
}

func newEnvironment(environ []string) environment {
	return environment{slices.Clone(environ), map[string]bool{}}
}

func (e *environment) get(name string) string {
	for _, entry := range e.entries {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

// use is get for a variable that the command needs, even if its value stays as it came.
func (e *environment) use(name string) string {
	value := e.get(name)
	if _, known := e.planned[name]; !known {
		e.planned[name] = value != ""
	}
	return value
}

// set removes a variable whose value is empty.
func (e *environment) set(name, value string) {
	e.use(name)
	e.entries = slices.DeleteFunc(e.entries, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
	if value != "" {
		e.entries = append(e.entries, name+"="+value)
	}
}

// Changes are what Exec does to the environment: the variables that it sets, and those that it removes.
// One that has its value already is listed too, so that the list is whole wherever it is applied.
func (p *Plan) Changes() (set map[string]string, unset []string, err error) {
	if err := p.preloadInstalled(); err != nil {
		return nil, nil, err
	}
	set = map[string]string{}
	for name, came := range p.env.planned {
		if value := p.env.get(name); value != "" {
			set[name] = value
		} else if came {
			unset = append(unset, name)
		}
	}
	slices.Sort(unset)
	return set, unset, nil
}

// joinList joins the parts of a search path. An empty one would mean the current folder.
func joinList(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ":")
}
