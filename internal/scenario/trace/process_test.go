package trace

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/engine"
)

func TestProcessesReadAsTheyAlwaysDid(t *testing.T) {
	trace := read(t, file(t, shareScenario))
	want := []Process{
		{Name: "chat server", Line: 5, Priority: 1, Guarantee: engine.Limit{Share: 0.25}, User: 1000},
		{
			Name: "rank0", Line: 8, Priority: -1, Guarantee: engine.Limit{Bytes: 64 << 20}, Job: "train",
			Policy: &Choice{Name: "lazyinit", Settings: map[string]string{}}, PolicyLine: 9,
		},
	}
	if !reflect.DeepEqual(trace.Processes, want) || trace.Arbiter.String() != "fairshare turn=10s" || !trace.Gated || trace.Policy != nil {
		t.Errorf("under %v: %+v", trace.Arbiter, trace.Processes)
	}
}

func TestEachProcessHasItsOwnNamesAndWork(t *testing.T) {
	trace := read(t, "share a\nprocess p\nalloc x 1\nwork 5s\nprocess q\nalloc x 2\npolicy b\nwork 2s\njoin\nexit\nshare c\nprocess p\nfree x\njoin")
	var kinds []Kind
	var joins []time.Duration
	if err := trace.Walk(func(s *Step) error {
		if kinds = append(kinds, s.Kind); s.Kind == Join {
			joins = append(joins, s.Duration)
		}
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	want := []Kind{Switch, Alloc, Work, Switch, Alloc, Swap, Work, Join, Exit, SwapArbiter, Switch, Free, Join}
	if !reflect.DeepEqual(kinds, want) || fmt.Sprint(joins) != "[2s 3s]" {
		t.Errorf("kinds %v, want %v; joins %v", kinds, want, joins)
	}
}

func TestMisuseOfASharedCard(t *testing.T) {
	crowd := "share f"
	for i := range maxProcesses + 1 {
		crowd += fmt.Sprint(";process p", i)
	}
	for content, want := range map[string]string{
		"process a":                                    "t:1: process needs a shared card",
		"alloc a 1;exit":                               "t:2: exit needs a shared card",
		"sleep 1s;limit 1GiB;share f":                  "t:3: the step at line 2 belongs to no process",
		"share f;alloc a 1":                            "t:2: alloc belongs to a process",
		"share f;policy spill":                         "t:2: policy belongs to a process",
		"share f;prcss a":                              "did you mean process?",
		"share f;sleep 1s":                             "t:1: nobody shares the card",
		"share":                                        "the policy's name is missing",
		"share f;process":                              "the process's name is missing",
		`share f;process ""`:                           "name is empty",
		"share f;process my server":                    `unknown option "server"`,
		"share f;process a;device 8GiB":                "device must come before the first process",
		"share f;process a;exit;sleep 1s;trim":         `t:5: "a" has exited at line 3`,
		"share f;process a;exit;process a":             "give a new process a new name",
		"share f;process a;process a priority=1":       "started at line 2",
		"share f;process a;alloc x 1;process b;free x": `no live block is named "x"`,
		"share f;process a priority=1.5":               "whole number",
		"share f;process a priority=1 priority=2":      "given twice",
		"share f;process a user=-1":                    "the user must be a whole number",
		"share f;process a guarantee=lots":             `"lots"`,
		crowd:                                          "limit of 256 processes",
	} {
		wantError(t, strings.ReplaceAll(content, ";", "\n"), want)
	}
}
