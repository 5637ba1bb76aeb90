package gpupolicy

import "github.com/gpupolicy/gpupolicy/internal/alloc"

func (p *Pool) Engine() *alloc.Engine { return p.body.Engine }
