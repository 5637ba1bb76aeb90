package trace

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

// words is one line of a scenario, taken from the left. The first problem
// sticks in err, and every later call gives a zero value.
type words struct {
	all  []word
	next int
	err  error
}

type word struct {
	text string
	// sign marks an option's = or an expectation's relation, which need no spaces around them.
	sign   bool
	quoted bool
}

const signs = "=<>"

var quantities = []string{"live", "held", "host", "context", "evicted", "worked", "waited"}

// spaceAt is the length of the space that text begins with, or 0.
func spaceAt(text string) int {
	if c := text[0]; c < utf8.RuneSelf {
		if c == ' ' || c >= '\t' && c <= '\r' {
			return 1
		}
		return 0
	}
	if r, size := utf8.DecodeRuneInString(text); unicode.IsSpace(r) || r == '\u200b' {
		return size
	}
	return 0
}

func (w *words) split(line string) {
	*w = words{all: w.all[:0]}
	afterEquals := false
	for line != "" && line[0] != '#' {
		end, isValue := spaceAt(line), afterEquals
		afterEquals = false
		switch {
		case end > 0:
		case line[0] == '"':
			quoted, err := strconv.QuotedPrefix(line)
			if err != nil {
				w.fail("the quoted text %.40s has no end, or a bad escape: write \\\\ for a backslash", line)
				return
			}
			text, _ := strconv.Unquote(quoted)
			w.all, end = append(w.all, word{text: text, quoted: true}), len(quoted)
		case w.expects(2) && strings.IndexByte(signs, line[0]) >= 0:
			end = len(line) - len(strings.TrimLeft(line, signs))
			w.all = append(w.all, word{text: line[:end], sign: true})
		case line[0] == '=' && !isValue:
			w.all, end, afterEquals = append(w.all, word{text: "=", sign: true}), 1, true
		default:
			end = w.wordLength(line, isValue)
			w.all = append(w.all, word{text: line[:end]})
		}
		line = line[end:]
	}
}

// expects reports whether the line starts with "expect" and has count words so far.
func (w *words) expects(count int) bool {
	return len(w.all) == count && strings.EqualFold(w.all[0].text, "expect")
}

// wordLength is the length of the next word. A value may contain =, < and >, as in
// tag=<lambda>, and a name may contain < and >.
func (w *words) wordLength(line string, isValue bool) int {
	end := 0
	for end < len(line) && line[end] != '#' && (line[end] != '=' || isValue) && spaceAt(line[end:]) == 0 {
		end++
	}
	if w.expects(1) && !startsWithOn(line[end:]) {
		if at := strings.IndexAny(line[:end], signs); at > 0 && slices.Contains(quantities, strings.ToLower(line[:at])) {
			return at
		}
	}
	return end
}

// startsWithOn tells "expect NAME on", whose name may look like a quantity and a relation.
func startsWithOn(rest string) bool {
	fields := strings.Fields(rest)
	return len(fields) > 0 && strings.EqualFold(fields[0], "on")
}

func (w *words) fail(format string, args ...any) { w.check(fmt.Errorf(format, args...)) }

func (w *words) check(err error) {
	if w.err == nil {
		w.err = err
	}
}

func (w *words) more() bool { return w.err == nil && w.next < len(w.all) }

// atKey reports whether the next word is followed by =.
func (w *words) atKey() bool {
	return w.next+1 < len(w.all) && w.all[w.next+1] == word{text: "=", sign: true}
}

// text takes a word as it was written.
func (w *words) text(what string) string {
	if !w.more() || w.all[w.next].sign || w.atKey() {
		w.fail("%s is missing", what)
		return ""
	}
	w.next++
	return w.all[w.next-1].text
}

// oneOf takes a keyword, in any case.
func (w *words) oneOf(choices ...string) string {
	found := "nothing"
	if w.more() {
		for _, choice := range choices {
			if strings.EqualFold(w.all[w.next].text, choice) {
				w.next++
				return choice
			}
		}
		found = fmt.Sprintf("%.40q", w.all[w.next].text)
	}
	w.fail("expected %s, found %s", strings.Join(choices, " or "), found)
	return ""
}

// key takes "key=" or a lone flag, in lower case.
func (w *words) key() (key string, hasValue bool) {
	key, hasValue = strings.ToLower(w.all[w.next].text), w.atKey()
	if w.next++; hasValue {
		w.next++
	}
	return key, hasValue
}

// amount takes a word, and the next too if that is a number's unit, as in "1.5 GiB".
func (w *words) amount(what string) string {
	text := w.text(what)
	if !w.more() || w.atKey() || text == "" || strings.Trim(text, "0123456789.") != "" {
		return text
	}
	const longestUnit = 3
	unit := w.all[w.next]
	if first, _ := utf8.DecodeRuneInString(unit.text); unit.quoted || len(unit.text) > longestUnit || first != '%' && !unicode.IsLetter(first) {
		return text
	}
	w.next++
	return text + unit.text
}

func (w *words) size() uint64 {
	text := w.amount("a size")
	if bytes, ok := plainSize(text); ok {
		return bytes
	}
	bytes, err := units.ParseSize(text)
	w.check(err)
	return bytes
}

// plainSize reads the commonest spellings several times faster than ParseSize does.
func plainSize(text string) (uint64, bool) {
	scale := uint64(1)
	if n := len(text) - len("KiB"); n > 0 && text[n+1:] == "iB" {
		power := strings.IndexByte("KMG", text[n])
		if power < 0 {
			return 0, false
		}
		text, scale = text[:n], units.KiB<<(10*power)
	}
	number, err := strconv.ParseUint(text, 10, 64)
	overflow, bytes := bits.Mul64(number, scale)
	return bytes, err == nil && overflow == 0
}

func (w *words) duration() time.Duration {
	text := w.amount("a duration")
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		d, err = units.ParseDuration(text)
		w.check(err)
	}
	if d > maxDuration {
		w.fail("%s passes the limit of %d days", text, maxDuration/day)
	}
	return d
}

func (w *words) number(what string, least, most uint64) uint64 {
	text := w.text(what)
	digits, base := text, 10
	if len(text) > 2 && strings.EqualFold(text[:2], "0x") {
		digits, base = text[2:], 16
	}
	number, err := strconv.ParseUint(digits, base, 64)
	if errors.Is(err, strconv.ErrSyntax) {
		w.fail("%s must be a whole number, not %.40q", what, text)
	} else if err != nil || number < least || number > most {
		w.fail("%s must be from %d to %d, not %.40s", what, least, most, text)
	}
	return number
}

// rest is the line from a word on, with single spaces.
func (w *words) rest(from int) string {
	var texts []string
	for _, word := range w.all[from:] {
		texts = append(texts, word.text)
	}
	return strings.ReplaceAll(strings.Join(texts, " "), " = ", "=")
}
