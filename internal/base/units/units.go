// Package units reads and writes sizes, shares, booleans and durations, the
// same way in flags, settings, the environment and scenario files.
package units

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Powers of 1024.
const (
	KiB = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

// smallestLimit is one page: below it nothing could ever be served.
const smallestLimit = 2 * MiB

const decimal = `([0-9]+\.?[0-9]*|\.[0-9]+)`

var (
	sizePattern  = regexp.MustCompile(`^` + decimal + `\s*([A-Za-z]*)$`)
	sharePattern = regexp.MustCompile(`^` + decimal + `\s*(%?)$`)
)

// ParseSize reads bytes, or a number with a unit, rounded down to a byte.
func ParseSize(text string) (uint64, error) {
	text = strings.TrimSpace(text)
	if bytes, err := strconv.ParseUint(text, 10, 64); err == nil {
		return bytes, nil
	}
	parts := sizePattern.FindStringSubmatch(text)
	if parts == nil || len(text) > 64 {
		return 0, fmt.Errorf("%.64q is not a size: write bytes, or a number with a unit such as 512MiB or 1.5GB", text)
	}
	scale, err := unitScale(parts[1], parts[2])
	if err != nil {
		return 0, err
	}
	if scale == 1 {
		if _, fraction, _ := strings.Cut(parts[1], "."); strings.Trim(fraction, "0") != "" {
			return 0, fmt.Errorf("%q is not a whole number of bytes: add a unit, as in %sGiB", text, parts[1])
		}
	}
	exact, _ := new(big.Rat).SetString(parts[1])
	exact.Mul(exact, new(big.Rat).SetUint64(scale))
	bytes := new(big.Int).Quo(exact.Num(), exact.Denom())
	if !bytes.IsUint64() {
		return 0, fmt.Errorf("size %q is too large", text)
	}
	return bytes.Uint64(), nil
}

func unitScale(number, unit string) (uint64, error) {
	lower := strings.ToLower(unit)
	if lower == "" || lower == "b" {
		return 1, nil
	}
	if power := strings.IndexByte("kmgtpe", lower[0]) + 1; power > 0 {
		switch lower[1:] {
		case "i", "ib":
			return 1 << (10 * power), nil
		case "b":
			scale := uint64(1)
			for range power {
				scale *= 1000
			}
			return scale, nil
		case "":
			spelled := number + strings.ToUpper(unit)
			return 0, fmt.Errorf("size %q is ambiguous: write %siB (powers of 1024) or %sB (powers of 1000)", number+unit, spelled, spelled)
		}
	}
	return 0, fmt.Errorf("unknown unit %q: use KiB, MiB, GiB or TiB (powers of 1024), or KB, MB, GB or TB (powers of 1000)", unit)
}

// ParseShare reads 0.9, .9 or 90% as a number from 0 to 1.
func ParseShare(text string) (float64, error) {
	text = strings.TrimSpace(text)
	parts := sharePattern.FindStringSubmatch(text)
	if parts == nil || len(text) > 64 {
		return 0, fmt.Errorf("%.64q is not a share: write it as 0.9 or 90%%", text)
	}
	number := parts[1]
	if parts[2] != "" {
		number += "e-2" // rounds once, so that 90% equals 0.9
	}
	share, err := strconv.ParseFloat(number, 64)
	switch {
	case err == nil && share <= 1:
		return share, nil
	case err == nil && parts[2] == "" && share <= 100:
		return 0, fmt.Errorf("share %q is more than the whole: did you mean %s%%?", text, parts[1])
	}
	return 0, fmt.Errorf("share %q is more than the whole: the most is 1, or 100%%", text)
}

// ParseLimit reads a size or a share. Exactly one of the results is above zero.
func ParseLimit(text string) (bytes uint64, share float64, err error) {
	text = strings.TrimSpace(text)
	if strings.HasSuffix(text, "%") || (sharePattern.MatchString(text) && strings.Contains(text, ".")) {
		if share, err = ParseShare(text); err == nil && share == 0 {
			err = fmt.Errorf("limit %q leaves no memory at all", text)
		}
		return 0, share, err
	}
	if bytes, err = ParseSize(text); err != nil || bytes >= smallestLimit {
		return bytes, 0, err
	}
	hint := "write a size such as 20GiB or a share such as 90%"
	if bytes > 0 && bytes <= 100 && sharePattern.MatchString(text) {
		percent := bytes
		if bytes == 1 {
			percent = 100
		}
		hint = fmt.Sprintf("did you mean %d%% or %dGiB?", percent, bytes)
	}
	return 0, 0, fmt.Errorf("limit %q is under 2 MiB, the smallest page: %s", text, hint)
}

// ShareOf is that share of total, to the nearest byte, so that 0.9 of 80 GiB is 72 GiB.
func ShareOf(share float64, total uint64) uint64 {
	return uint64(share*float64(total) + 0.5)
}

// LimitBytes is the lower of a size and a share of total. Zero means no limit, in either and in the result.
func LimitBytes(bytes uint64, share float64, total uint64) uint64 {
	if ofTotal := max(1, ShareOf(share, total)); share != 0 && (bytes == 0 || ofTotal < bytes) {
		return ofTotal
	}
	return bytes
}

// ParseBool reads true/false, 1/0, yes/no or on/off, in any case.
func ParseBool(text string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "1", "yes", "on":
		return true, nil
	case "false", "0", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%.64q is not a boolean: write true or false, 1 or 0, yes or no, on or off", text)
}

// ParseDuration reads a Go duration that is not negative, in any case.
func ParseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ToLower(strings.Join(strings.Fields(text), "")))
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%.64q is not a duration: write a number with a unit, such as 500ms, 10s or 1h", text)
	}
	return d, nil
}

// Size writes bytes for a person: 512 B, 16.0 MiB, 6.74 GiB.
func Size(bytes uint64) string {
	switch {
	case bytes < KiB:
		return fmt.Sprintf("%d B", bytes)
	case bytes < MiB:
		return fmt.Sprintf("%.1f KiB", float64(bytes)/KiB)
	case bytes < GiB:
		return fmt.Sprintf("%.1f MiB", float64(bytes)/MiB)
	case bytes < TiB:
		return fmt.Sprintf("%.2f GiB", float64(bytes)/GiB)
	}
	return fmt.Sprintf("%.2f TiB", float64(bytes)/TiB)
}
