package replay

import (
	"errors"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
)

func (p *player) pause(tag string, discard bool) error {
	if tag == "" {
		return p.tolerate(p.engine.Pause(p.ctx))
	}
	for i := range p.groups {
		if g := &p.groups[i]; discard && g.tag == tag && len(g.blocks) > 0 {
			if err := p.finishWork(g, g.stream, 0); err != nil {
				return err
			}
			p.withdraw(g)
			g.discarded = true
		}
	}
	return p.tolerate(p.engine.PauseTag(p.ctx, tag, discard))
}

func (p *player) resume(tag string) (err error) {
	if tag == "" {
		err = p.engine.Resume(p.ctx)
	} else {
		err = p.engine.ResumeTag(p.ctx, tag)
	}
	if err != nil && !errors.As(err, new(*engine.ResumeError)) {
		return p.tolerate(err) // what was discarded may still have no pages
	}
	for i := range p.groups {
		if g := &p.groups[i]; g.discarded && (tag == "" || g.tag == tag) {
			g.discarded = false
			for _, block := range g.blocks {
				if err := p.startWork(g, block); err != nil {
					return err
				}
			}
		}
	}
	return p.tolerate(err)
}

func (g *group) errDiscarded() error {
	return invalid.Errorf("the block of line %d is discarded, so using it would fault: resume tag=%.40s first", g.line, g.tag)
}

func lacksRoom(err error) bool {
	return errors.As(err, new(*engine.ResumeError)) || errors.Is(err, engine.ErrOutOfMemory)
}

// tolerate lets a replay go on after a pause or a resume that lacked room.
func (p *player) tolerate(err error) error {
	if lacksRoom(err) {
		p.warn(err)
		return nil
	}
	return err
}
