package gpupolicy_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/gpupolicy/gpupolicy"
)

func TestParseLimitReadsSizesSharesAndNone(t *testing.T) {
	for text, want := range map[string]gpupolicy.Limit{
		"20GiB": {Bytes: 20 << 30}, " 1.5 gib ": {Bytes: 3 << 29}, "8GB": {Bytes: 8e9}, "2097152": {Bytes: 2 << 20},
		"90%": {Share: 0.9}, ".25": {Share: 0.25}, "100%": {Share: 1}, "1.0": {Share: 1},
		"none": {}, " None ": {},
	} {
		if got, err := gpupolicy.ParseLimit(text); got != want || err != nil {
			t.Errorf("%q: got %+v, %v; want %+v", text, got, err, want)
		}
	}
}

func TestParseLimitCallsAllElseInvalid(t *testing.T) {
	for _, text := range []string{"", "much", "0", "0%", "101%", "1.5", "-1GiB", "8G", "90", "2097151", "99999999999TiB"} {
		if got, err := gpupolicy.ParseLimit(text); !errors.Is(err, gpupolicy.ErrInvalid) || !strings.Contains(err.Error(), text) {
			t.Errorf("%q: got %+v, %v; want bad input that quotes it", text, got, err)
		}
	}
}
