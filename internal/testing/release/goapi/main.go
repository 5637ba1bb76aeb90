// Command goapi freezes the Go API of a checkout, and checks a later checkout against it.
//
//	goapi freeze CHECKOUT FILE
//	goapi check CHECKOUT FILE...
//
// apidiff takes a type that moved under internal/, and left an alias, for a break,
// and does not look inside it. So both sides are first written out as outlines:
// Go source with no bodies, in which each type stands where users find its name.
// Outlines are also what is frozen, since export data is tied to a version of Go.
//
// It is a module of its own, so that users of gpupolicy do not inherit apidiff.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/tools/txtar"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) < 3 || args[0] != "check" && (args[0] != "freeze" || len(args) > 3) {
		return errors.New("usage: goapi freeze CHECKOUT FILE, or goapi check CHECKOUT FILE [FILE]")
	}
	checkout, err := load(args[1])
	if err != nil {
		return err
	}
	if args[0] == "freeze" {
		return os.WriteFile(args[2], txtar.Format(checkout.outlines()), 0o644)
	}
	var errs []error
	for _, file := range args[2:] {
		errs = append(errs, check(checkout, file))
	}
	return errors.Join(errs...)
}

func check(today *checkout, file string) error {
	released, err := txtar.ParseFile(file)
	if err != nil {
		return err
	}
	found, err := today.breaks(released)
	if err == nil && len(found) > 0 {
		err = fmt.Errorf("the Go API breaks that of %s:\n  %s", file, strings.Join(found, "\n  "))
	}
	return err
}
