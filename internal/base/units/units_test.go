package units

import (
	"math"
	"strings"
	"testing"
	"time"
)

// wantParsed holds a parser to the spellings that it takes, and to a part of the message for those that it refuses.
func wantParsed[T comparable](t *testing.T, parse func(string) (T, error), good map[string]T, bad map[string]string) {
	t.Helper()
	for text, want := range good {
		if got, err := parse(text); err != nil || got != want {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
	for text, want := range bad {
		if got, err := parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, %v; want an error with %q", text, got, err, want)
		}
	}
}

func TestParseSize(t *testing.T) {
	wantParsed(t, ParseSize, map[string]uint64{
		"0": 0, " 4096\t": 4096, "100 b": 100, "7.0": 7, "010": 10, "010KiB": 10 * KiB,
		"512MiB": 512 * MiB, "1.5 gib": 1536 * MiB, "8Gi": 8 * GiB, ".5TIB": 512 * GiB, "2.KiB": 2048,
		"8GB": 8e9, "8gb": 8e9, "1kB": 1000, "4.35 MB": 4_350_000, "1PB": 1e15, "15EiB": 15 << 60,
		"0.9999KiB": 1023, "19.2GiB": 20_615_843_020, "18446744073709551615": math.MaxUint64,
	}, map[string]string{
		"8G":                    "write 8GiB (powers of 1024) or 8GB (powers of 1000)",
		"1.5 m":                 "write 1.5MiB (powers of 1024) or 1.5MB",
		"1.5":                   "not a whole number of bytes",
		"8 gigs":                `unknown unit "gigs"`,
		"16EiB":                 "too large",
		"18446744073709551616":  "too large",
		"":                      "not a size",
		"GiB":                   "not a size",
		"-1":                    "not a size",
		"1e9":                   "not a size",
		"0x10":                  "not a size",
		"1,5GiB":                "not a size",
		"1 000":                 "not a size",
		"50%":                   "not a size",
		strings.Repeat("9", 65): "not a size",
	})
}

func TestParseShare(t *testing.T) {
	wantParsed(t, ParseShare, map[string]float64{
		"0.9": 0.9, ".9": 0.9, "90%": 0.9, " 90 % ": 0.9, "7%": 0.07, "0.5%": 0.005, "0": 0, "1": 1, "100%": 1,
	}, map[string]string{
		"90": "did you mean 90%?", "1.5": "did you mean 1.5%?", "101%": "the most is 1", "900": "the most is 1",
		"": "not a share", "%": "not a share", "-0.1": "not a share", "NaN": "not a share", "0,9": "not a share", "1GiB": "not a share",
	})
}

func TestParseLimit(t *testing.T) {
	type limit struct {
		bytes uint64
		share float64
	}
	parse := func(text string) (l limit, err error) {
		l.bytes, l.share, err = ParseLimit(text)
		return l, err
	}
	wantParsed(t, parse, map[string]limit{
		"2MiB": {bytes: 2 * MiB}, "7598076234": {bytes: 7598076234}, "0.5GiB": {bytes: 512 * MiB},
		"90%": {share: 0.9}, ".9": {share: 0.9}, "1.0": {share: 1},
	}, map[string]string{
		"90": "did you mean 90% or 90GiB?", "1": "did you mean 100% or 1GiB?", "2097151": "under 2 MiB", "2MB": "under 2 MiB", "0": "under 2 MiB",
		"0%": "no memory at all", "0.0": "no memory at all", "1.5": "more than the whole", "8G": "ambiguous", "": "not a size",
	})
}

func TestParseBool(t *testing.T) {
	wantParsed(t, ParseBool, map[string]bool{
		"true": true, "1": true, "YES": true, " On ": true, "False": false, "0": false, "no": false, "OFF": false,
	}, map[string]string{"": "not a boolean", "y": "not a boolean", "2": "not a boolean"})
}

func TestParseDuration(t *testing.T) {
	wantParsed(t, ParseDuration, map[string]time.Duration{
		"0": 0, "10s": 10 * time.Second, "500 MS": 500 * time.Millisecond, "1h 30m": 90 * time.Minute, "1.5µs": 1500,
	}, map[string]string{"": "not a duration", "10": "not a duration", "-1s": "not a duration", "1d": "not a duration", "9999999h": "not a duration"})
}

func TestShareOf(t *testing.T) {
	for share, want := range map[float64]uint64{0: 0, 0.29: 29 * GiB, 0.57: 57 * GiB, 0.9: 90 * GiB, 1: 100 * GiB} {
		if got := ShareOf(share, 100*GiB); got != want {
			t.Errorf("%v of 100 GiB is %d, want %d", share, got, want)
		}
	}
}

func TestSize(t *testing.T) {
	for bytes, want := range map[uint64]string{
		0: "0 B", 1023: "1023 B", KiB: "1.0 KiB", 16 * MiB: "16.0 MiB", 7236263080: "6.74 GiB", TiB: "1.00 TiB", math.MaxUint64: "16777216.00 TiB",
	} {
		if got := Size(bytes); got != want {
			t.Errorf("%d is written %q, want %q", bytes, got, want)
		}
	}
}
