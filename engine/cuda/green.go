package cuda

import (
	"errors"

	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
)

// No event can stand in for the refused one. A green context may be gone by the time of
// a late event, and one of the whole context would break a capture on any stream.
var errManyDefaultStreams = errors.New("the program uses a green context's default stream, so no one event covers stream 0")

func isDefault(stream cudriver.Stream) bool {
	return stream == cudriver.DefaultStream || stream == cudriver.LegacyStream
}

// greenOf is the green context on this card whose default stream the calling thread
// means by a handle, or zero. That stream is not ordered with the primary context's.
func (d *device) greenOf(stream cudriver.Stream) (cudriver.Context, error) {
	if !isDefault(stream) {
		return 0, nil
	}
	current, err := cudriver.CurrentContext()
	if err != nil || current == 0 || current == d.context {
		return 0, err
	}
	if here, _ := d.card.Holds(current); !here { // or destroyed, and then it has no streams
		return 0, nil
	}
	// Asking may break a capture. To take a context for green costs only time.
	green, err := current.Capturing(stream)
	if !green && err == nil {
		green, err = current.IsGreen()
	}
	if !green && err == nil {
		return 0, nil
	}
	d.sawGreen.Store(true)
	return current, nil
}

func (d *device) ViewNullStream() error {
	return d.whileOpen(func() error {
		_, err := d.greenOf(cudriver.DefaultStream)
		return err
	})
}
