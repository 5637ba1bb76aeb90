package cudriver

import (
	"errors"
	"fmt"
	"os"
)

// What a failed call may match with errors.Is, as may errors.ErrUnsupported.
var (
	ErrNoDriver    = errors.New("no usable NVIDIA driver")
	ErrOldDriver   = errors.New("the NVIDIA driver is too old")
	ErrNoDevice    = errors.New("no such CUDA device")
	ErrOutOfMemory = errors.New("out of memory")
	// ErrContextDestroyed follows a reset of the device.
	ErrContextDestroyed = errors.New("the context is destroyed")
	// ErrInvalidHandle also answers an event recorded on another context's stream.
	ErrInvalidHandle = errors.New("invalid handle")
)

// A status is a CUresult.
type status int32

const (
	success            status = 0
	outOfMemory        status = 2
	notInitialized     status = 3
	stubLibrary        status = 34
	noDevice           status = 100
	invalidDevice      status = 101
	invalidContext     status = 201
	invalidHandle      status = 400
	notReady           status = 600
	contextDestroyed   status = 709
	notSupported       status = 801
	driverMismatch     status = 803
	compatNotSupported status = 804
	captureImplicit    status = 906
)

type callError struct {
	call   string
	status status
}

func (e *callError) Error() string {
	text := fmt.Sprintf("%s: CUDA error %d", e.call, e.status)
	if name := describe(cuGetErrorName, e.status); name != "" {
		text = fmt.Sprintf("%s: %s (%s)", e.call, describe(cuGetErrorString, e.status), name)
	}
	switch cause := e.Unwrap(); {
	case errors.Is(cause, ErrNoDriver):
		return fmt.Sprintf("%v: %s", cause, text)
	case errors.Is(cause, ErrNoDevice):
		return fmt.Sprintf("%v: %s%s", cause, text, visibilityHint())
	}
	return text
}

func (e *callError) Unwrap() error {
	switch e.status {
	case stubLibrary, driverMismatch, compatNotSupported:
		return ErrNoDriver
	case noDevice, invalidDevice:
		return ErrNoDevice
	case outOfMemory:
		return ErrOutOfMemory
	case invalidHandle:
		return ErrInvalidHandle
	case contextDestroyed:
		return ErrContextDestroyed
	case notSupported:
		return errors.ErrUnsupported
	default:
		return nil
	}
}

func answered(err error, s status) bool {
	if err == nil {
		return false
	}
	var failed *callError
	return errors.As(err, &failed) && failed.status == s
}

func visibilityHint() string {
	if visible, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set {
		return fmt.Sprintf(", with CUDA_VISIBLE_DEVICES=%q", visible)
	}
	return ""
}
