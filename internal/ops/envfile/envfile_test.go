package envfile

import (
	"encoding/json"
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
)

const awkward = `a b'c"d$e%f\g` + "`h#"

func text(t *testing.T, format, value string) (string, error) {
	t.Helper()
	f, err := Find(format)
	if err != nil {
		t.Fatal(err)
	}
	return f.Text(map[string]string{"A": value}, []string{"B", "C"})
}

func TestShellsReadEveryValueBack(t *testing.T) {
	for _, shell := range []string{"sh", "bash"} {
		for _, value := range []string{awkward, "plain", "two\nlines\n", "~", "/a:~/b", "*", "$(echo x)", "\xff\x1b", "'"} {
			script, err := text(t, Shell, value)
			command := exec.Command(shell, "-c", `eval "$1"; printf %s "$A${B+set}"`, shell, script)
			command.Env = []string{"B=1"}
			if got, runErr := command.Output(); err != nil || runErr != nil || string(got) != value {
				t.Errorf("%s reads %q for %q: %v", shell, got, value, errors.Join(err, runErr))
			}
		}
	}
}

func TestEscapes(t *testing.T) {
	for _, c := range []struct{ format, value, want string }{
		{"dockerfile", awkward, `ENV A="a b'c\"d\$e%f\\g` + "`h#\"\n"},
		{"docker", awkward, "A=" + awkward + "\n"},
		{"systemd", awkward + "\n", "[Service]\n" + `Environment="A=a b'c\"d$e%%f\\g` + "`h#\\n\"\nUnsetEnvironment=B C\n"},
		{"systemd-file", awkward + "\n", `A="a b'c\"d\$e%f\\g\` + "`h#\n\"\n"},
		{Jupyter, "$HOME", "{\n  \"A\": \"$$HOME\"\n}\n"},
	} {
		if got, err := text(t, c.format, c.value); err != nil || got != c.want {
			t.Errorf("%s: %v\n%s, want\n%s", c.format, err, got, c.want)
		}
	}
}

func TestJSONIsExact(t *testing.T) {
	const value = awkward + "\n\x1b学"
	var got map[string]string
	written, err := text(t, JSON, value)
	if err := errors.Join(err, json.Unmarshal([]byte(written), &got)); err != nil || len(got) != 1 || got["A"] != value {
		t.Errorf("%q: %v", got, err)
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct{ format, value, want string }{
		{"dockerfile", "a\nRUN b", "a newline"},
		{"docker", "a\nB=b", "a newline"},
		{"docker", "a\r", "a control character"},
		{"systemd", "a\n\x1b", "a control character"},
		{"systemd-file", "\xff", "not UTF-8"},
		{JSON, "\xff", "not UTF-8"},
	} {
		got, err := text(t, c.format, c.value)
		if got != "" || !errors.Is(err, invalid.Err) || !strings.HasPrefix(err.Error(), "A is ") || !strings.HasSuffix(err.Error(), c.want) {
			t.Errorf("%s, %q: %q, %v", c.format, c.value, got, err)
		}
	}
}
