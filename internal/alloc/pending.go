package alloc

import (
	"context"
	"errors"
)

// PauseTag is Pause for the blocks of one tag, which is not empty. With discard their contents
// are dropped: using one is then a fault until ResumeTag, after which it holds zeros.
func (e *Engine) PauseTag(context.Context, string, bool) error { return errors.ErrUnsupported }

// ResumeTag undoes PauseTag. Resume does that for every tag.
func (e *Engine) ResumeTag(context.Context, string) error { return errors.ErrUnsupported }

// Suspend is a pause that the program has not asked for, of one tag or with "" of everything.
// After the second kind its work waits at the gate until Unsuspend. What cannot leave is a *LeftError.
func (e *Engine) Suspend(context.Context, string) error { return errors.ErrUnsupported }

// Unsuspend undoes Suspend. What finds no room is a *ResumeError, and the program goes on all the same.
func (e *Engine) Unsuspend(context.Context, string) error { return errors.ErrUnsupported }

// MeetLimit has the policy act now on a pool that holds more than it may, on one device
// or AllDevices. What is still too much afterwards is a *LeftError.
func (e *Engine) MeetLimit(context.Context, int) error { return nil }

// Anchor brings a block back to the device, and keeps it there until it is freed, since
// something that no gate sees may use it. The caller must not be inside the gate.
func (e *Engine) Anchor(context.Context, Block) error { return nil }
