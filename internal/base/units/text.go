package units

import (
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"
)

// Nearest is the known word that is closest to a misspelt one, or "" if none is known.
func Nearest(word string, known []string) string {
	word = strings.ToLower(word[:min(len(word), 64)])
	nearest, least := "", 0
	for _, candidate := range known {
		if distance := levenshtein.ComputeDistance(word, candidate); nearest == "" || distance < least {
			nearest, least = candidate, distance
		}
	}
	return nearest
}

// Plain replaces what a terminal would act on, so that text from a trace, a
// policy or another process stays text.
func Plain(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}
