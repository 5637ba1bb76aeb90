package gpupolicy

import "github.com/gpupolicy/gpupolicy/internal/plumbing"

func (p *Pool) Controls() plumbing.Controls { return p.host.Controls }
