package units

import (
	"fmt"
	"strings"
)

// ParseSwitch reads the words of ParseBool, and "none" for no. For any other text, ok is false.
func ParseSwitch(text string) (on, ok bool) {
	on, err := ParseBool(text)
	return on, err == nil || strings.EqualFold(strings.TrimSpace(text), "none")
}

// ParseOutputPath reads the path of a file that is written only on request.
// People mistake such a setting for a switch, so a word for no gives the empty
// path, and a word for yes is an error. Neither ever names a file.
func ParseOutputPath(text string) (string, error) {
	switch on, ok := ParseSwitch(text); {
	case !ok:
		return text, nil
	case on:
		return "", fmt.Errorf("%.64q is not a path: name the file to write (./%s for a file of that name)", text, strings.TrimSpace(text))
	}
	return "", nil
}
