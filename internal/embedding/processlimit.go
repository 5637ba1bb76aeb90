package embedding

import (
	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
	"github.com/gpupolicy/gpupolicy/internal/gpu/footprint"
	"github.com/gpupolicy/gpupolicy/internal/ops/settings"
)

// LowerProcessLimit is all that the program may do to its process limit. Nil asks for nothing.
func (p *Pool) LowerProcessLimit(asked *engine.Limit) error {
	if asked == nil {
		return nil
	}
	p.limiting.Lock()
	defer p.limiting.Unlock()
	have := p.Settings().ProcessLimit
	if lowered := settings.Lowered(have, settings.Value[engine.Limit]{Value: *asked, From: settings.FromArgument}); lowered != have {
		return p.applyProcessLimit(lowered)
	}
	return nil
}

// WarnOfLift tells a program that the process limit which it asked for, if any, is not what it got.
func (p *Pool) WarnOfLift(asked *engine.Limit) {
	if warning := p.Settings().LiftRefused(asked); warning != "" {
		p.log.Warn(warning)
	}
}

// replaceProcessLimit is the operator's, who may lift it too.
func (p *Pool) replaceProcessLimit(limit engine.Limit) error {
	p.limiting.Lock()
	defer p.limiting.Unlock()
	return p.applyProcessLimit(settings.Value[engine.Limit]{Value: limit, From: fromLimit})
}

func (p *Pool) applyProcessLimit(limit settings.Value[engine.Limit]) error {
	if p.onCUDA && limit.Value != (engine.Limit{}) {
		footprint.WatchContexts()
	}
	if err := p.SetProcessLimit(engine.AllDevices, limit.Value, 0); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.current.ProcessLimit = limit
	return nil
}

// AskContextRoom is the engine's. The interposer calls it right before a context is made, so it starts the measuring too.
func (p *Pool) AskContextRoom(device, try int) error {
	err := p.Engine.AskContextRoom(device, try)
	if card, unknown := cudriver.FindDevice(device); unknown == nil && err == nil {
		footprint.BeforeContext(card.UUID)
	}
	return err
}

// ContextTried ends AskContextRoom.
func (p *Pool) ContextTried(device int, made bool) {
	if card, unknown := cudriver.FindDevice(device); unknown == nil && made {
		footprint.AfterContext(card.UUID)
	}
	p.Engine.ContextTried(device, made)
}
