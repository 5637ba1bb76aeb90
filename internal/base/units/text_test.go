package units

import (
	"strings"
	"testing"
)

func TestNearest(t *testing.T) {
	known := []string{"slack", "idle", "headroom"}
	for word, want := range map[string]string{
		"idel": "idle", "IDLE": "idle", "head_room": "headroom", "slak": "slack", "headroom" + strings.Repeat("x", 1<<20): "headroom",
	} {
		if got := Nearest(word, known); got != want {
			t.Errorf("nearest to %.20q is %q, want %q", word, got, want)
		}
	}
	if got := Nearest("idle", nil); got != "" {
		t.Errorf("nearest of none is %q", got)
	}
}

func TestPlain(t *testing.T) {
	for text, want := range map[string]string{
		"größe <日本> a=b": "größe <日本> a=b",
		"\x1b[2J":        "\ufffd[2J",
		"\u009b2J":       "\ufffd2J",
		"a\r\n\tb":       "a\ufffd\ufffd\ufffdb",
		"\u202egnp":      "\ufffdgnp",
		"a\x9b":          "a\ufffd",
	} {
		if got := Plain(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}
