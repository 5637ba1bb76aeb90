package render

import (
	"context"
	"image"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gpupolicy/gpupolicy/internal/scenario/replay"
)

// render returns the document that the browser made of a page, and a picture of it.
func render(t *testing.T, page string) (string, image.Image) {
	browser := os.Getenv("GPUPOLICY_TEST_BROWSER")
	if browser == "" {
		t.Skip("set GPUPOLICY_TEST_BROWSER to chromium, or run make test-page")
	}
	folder := t.TempDir()
	path, picture := filepath.Join(folder, "page.html"), filepath.Join(folder, "page.png")
	if err := os.WriteFile(path, []byte(page), 0o600); err != nil {
		t.Fatal(err)
	}
	flags := strings.Fields("--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking " +
		"--disable-component-update --disable-sync --window-size=1200,1400 --dump-dom")
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox") // Chromium will not start as root without it
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	document, err := exec.CommandContext(ctx, browser, append(flags, "--user-data-dir="+folder, "--screenshot="+picture, "file://"+path)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	file, err := os.Open(picture)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	shot, err := png.Decode(file)
	if err != nil {
		t.Fatal(err)
	}
	return string(document), shot
}

// tallestBlue is the longest run of blue pixels in a column.
func tallestBlue(shot image.Image, x int) int {
	tallest, run := 0, 0
	for y := range shot.Bounds().Dy() {
		if red, _, blue, _ := shot.At(x, y).RGBA(); blue > red+0x4000 {
			run++
		} else {
			run = 0
		}
		tallest = max(tallest, run)
	}
	return tallest
}

func TestSpikeIsPlainInABrowser(t *testing.T) {
	_, page := compare(t, hostile, spiky(20_000), replay.Options{}, lazyinit, spill)
	document, shot := render(t, page)
	if wantAll(t, document, "&lt;script&gt;", "peak 8.00 GiB"); strings.Contains(document, "<script") || strings.Contains(document, "<img") {
		t.Error("the trace's name became markup")
	}
	// In the first plot the data stands 83 pixels high, and the copy as much again.
	var level, spike []int
	for x := range shot.Bounds().Dx() {
		if height := tallestBlue(shot, x); height > 150 {
			spike = append(spike, x)
		} else if height > 75 {
			level = append(level, x)
		}
	}
	if len(level) < 900 || len(spike) < 1 || len(spike) > 5 || spike[0] < 400 || spike[0] > 520 {
		t.Errorf("%d columns are as high as the data, and these as high as the peak: %v", len(level), spike)
	}
}
