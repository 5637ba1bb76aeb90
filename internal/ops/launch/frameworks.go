package launch

import (
	"strings"

	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

const torchBackend = "backend:cudaMallocAsync"

// routeFrameworks picks each framework's stream-ordered allocator, which asks the
// driver for every buffer. In Python, capi/site puts an adapter in its place where it can.
func (p *Plan) routeFrameworks() {
	for _, name := range preallocateVariables {
		p.env.set(name, "false")
	}
	p.env.set("PJRT_ALLOCATOR_CUDA_ASYNC", "true")
	p.choose("XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async", "JAX")
	p.choose("TF_GPU_ALLOCATOR", "cuda_malloc_async", "TensorFlow")

	// PyTorch reads the second name only if the first is unset.
	name := "PYTORCH_CUDA_ALLOC_CONF"
	if p.env.get(name) == "" && p.env.get("PYTORCH_ALLOC_CONF") != "" {
		name = "PYTORCH_ALLOC_CONF"
	}
	if given := p.env.use(name); given == "" {
		p.env.set(name, torchBackend)
	} else if strings.Contains(strings.ReplaceAll(given, " ", ""), "backend:native") {
		p.warnOfCache(name, "PyTorch", torchBackend)
	}

	if on, _ := units.ParseBool(p.env.get("TF_FORCE_UNIFIED_MEMORY")); on {
		p.warn("TF_FORCE_UNIFIED_MEMORY is on: managed memory is outside the policy and the limit. Unset it")
	}
	if size := p.env.get("TF_CUDA_MALLOC_ASYNC_SUPPORTED_PREALLOC"); size != "" && size != "0" {
		p.warn("TF_CUDA_MALLOC_ASYNC_SUPPORTED_PREALLOC=%s makes TensorFlow and JAX preallocate, whatever the policy. Unset it", size)
	}
}

func (p *Plan) choose(name, allocator, framework string) {
	if given := p.env.use(name); given == "" {
		p.env.set(name, allocator)
	} else if !strings.EqualFold(given, allocator) {
		p.warnOfCache(name, framework, allocator)
	}
}

func (p *Plan) warnOfCache(name, framework, wanted string) {
	p.warn("%s=%s leaves %s to manage its own memory: the limit holds, but the policy does not see its buffers. Unset it, or use %s",
		name, p.env.get(name), framework, wanted)
}
