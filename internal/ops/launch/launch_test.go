package launch

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/invalid"
	"github.com/gpupolicy/gpupolicy/internal/ops/settings"
)

// routing is what every command gets, unless it had its own.
const routing = "XLA_PYTHON_CLIENT_PREALLOCATE=false PJRT_ALLOCATOR_PREALLOCATE=false PJRT_ALLOCATOR_CUDA_ASYNC=true " +
	"XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async TF_GPU_ALLOCATOR=cuda_malloc_async " +
	"PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync GPUPOLICY_RUN=1"

func TestPrepare(t *testing.T) {
	for name, c := range map[string]struct {
		args    settings.Arguments
		environ string
		want    string // over routing; an empty value is an absent variable
		warns   string
	}{
		"nothing set passes nothing": {environ: "HOME=/home/me", want: "HOME=/home/me"},
		"a fraction": {
			environ: "XLA_PYTHON_CLIENT_MEM_FRACTION=.1",
			want:    "GPUPOLICY_POLICY=fraction GPUPOLICY_SET=fraction=0.1",
		},
		"preallocation alone": {
			environ: "PJRT_ALLOCATOR_PREALLOCATE=False",
			want:    "GPUPOLICY_POLICY=fraction GPUPOLICY_SET=preallocate=false",
		},
		"spellings that agree": {
			environ: "XLA_CLIENT_MEM_FRACTION=0.50 PJRT_ALLOCATOR_FRACTION=5e-1 XLA_PYTHON_CLIENT_PREALLOCATE=1 PJRT_ALLOCATOR_PREALLOCATE=true",
			want:    "GPUPOLICY_POLICY=fraction GPUPOLICY_SET=fraction=0.5,preallocate=true",
		},
		"more than the card, in unified memory": {
			environ: "TF_FORCE_UNIFIED_MEMORY=1 XLA_PYTHON_CLIENT_MEM_FRACTION=4.0 XLA_CLIENT_MEM_FRACTION=4 XLA_PYTHON_CLIENT_PREALLOCATE=true",
			want:    "GPUPOLICY_POLICY=spill", warns: "policy spill takes the place of unified memory",
		},
		"empty is unset": {environ: "XLA_CLIENT_MEM_FRACTION= CUPY_GPU_MEMORY_LIMIT="},
		"a chosen policy wins": {
			args: settings.Arguments{Policy: "spill"}, environ: "XLA_CLIENT_MEM_FRACTION=.5",
			want: "GPUPOLICY_POLICY=spill", warns: "XLA_CLIENT_MEM_FRACTION=.5 is ignored",
		},
		"a policy from the environment too": {
			environ: "GPUPOLICY_POLICY=spill XLA_PYTHON_CLIENT_PREALLOCATE=true",
			want:    "GPUPOLICY_POLICY=spill", warns: "XLA_PYTHON_CLIENT_PREALLOCATE=true is ignored",
		},
		"a given size wins": {
			args: settings.Arguments{Set: map[string]string{"size": "1GiB"}}, environ: "XLA_CLIENT_MEM_FRACTION=.5",
			want: "GPUPOLICY_POLICY=fraction GPUPOLICY_SET=size=1GiB",
		},
		"a given fraction wins": {
			args: settings.Arguments{Set: map[string]string{"fraction": "20%"}}, environ: "XLA_CLIENT_MEM_FRACTION=.5",
			want: "GPUPOLICY_POLICY=fraction GPUPOLICY_SET=fraction=20%",
		},
		"run inside run":      {environ: routing},
		"CuPy's bytes":        {environ: "CUPY_GPU_MEMORY_LIMIT=1073741824", want: "GPUPOLICY_LIMIT=1GiB"},
		"CuPy's share":        {environ: "CUPY_GPU_MEMORY_LIMIT=50% GPUPOLICY_LIMIT=0.5", want: "GPUPOLICY_LIMIT=0.5"},
		"CuPy's zero is none": {environ: "CUPY_GPU_MEMORY_LIMIT=0 GPUPOLICY_LIMIT=1GiB", want: "GPUPOLICY_LIMIT=1GiB"},
		"a given limit wins": {
			args: settings.Arguments{Limit: &engine.Limit{Bytes: 2 << 30}}, environ: "CUPY_GPU_MEMORY_LIMIT=50%",
			want: "GPUPOLICY_LIMIT=2GiB", warns: "CUPY_GPU_MEMORY_LIMIT=50% is ignored",
		},
		"torch_xla is routed": {environ: "PJRT_ALLOCATOR_CUDA_ASYNC=false"},
		"JAX's own allocator stays": {
			environ: "XLA_PYTHON_CLIENT_ALLOCATOR=platform",
			want:    "XLA_PYTHON_CLIENT_ALLOCATOR=platform", warns: "XLA_PYTHON_CLIENT_ALLOCATOR=platform leaves JAX",
		},
		"PyTorch's newer variable is not hidden": {
			environ: "PYTORCH_ALLOC_CONF=expandable_segments:True",
			want:    "PYTORCH_ALLOC_CONF=expandable_segments:True PYTORCH_CUDA_ALLOC_CONF=",
		},
		"PyTorch's own allocator, by name": {
			environ: "PYTORCH_CUDA_ALLOC_CONF=backend:native", want: "PYTORCH_CUDA_ALLOC_CONF=backend:native", warns: "leaves PyTorch",
		},
		"PyTorch's backend among other options": {
			environ: "PYTORCH_CUDA_ALLOC_CONF=a:1,backend:cudaMallocAsync",
			want:    "PYTORCH_CUDA_ALLOC_CONF=a:1,backend:cudaMallocAsync",
		},
		"managed memory": {environ: "TF_FORCE_UNIFIED_MEMORY=1", want: "TF_FORCE_UNIFIED_MEMORY=1", warns: "outside the policy"},
	} {
		t.Run(name, func(t *testing.T) {
			plan, err := Prepare(c.args, strings.Fields(c.environ))
			if err != nil {
				t.Fatal(err)
			}
			want := newEnvironment(strings.Fields(routing))
			for _, entry := range strings.Fields(c.want) {
				name, value, _ := strings.Cut(entry, "=")
				want.set(name, value)
			}
			slices.Sort(want.entries)
			if slices.Sort(plan.env.entries); !slices.Equal(plan.env.entries, want.entries) {
				t.Errorf("the environment is\n%v, want\n%v", plan.env.entries, want.entries)
			}
			if warned := strings.Join(plan.Warnings, "\n"); (warned == "") != (c.warns == "") || !strings.Contains(warned, c.warns) {
				t.Errorf("the warnings are %q, want %q", warned, c.warns)
			}
		})
	}
}

func TestErrorsNameEveryVariable(t *testing.T) {
	for _, environ := range []string{
		"XLA_CLIENT_MEM_FRACTION=.5 PJRT_ALLOCATOR_FRACTION=.6",
		"XLA_PYTHON_CLIENT_PREALLOCATE=true PJRT_ALLOCATOR_PREALLOCATE=false",
		"XLA_PYTHON_CLIENT_MEM_FRACTION=.5 GPUPOLICY_SET=fraction=.6",
		"CUPY_GPU_MEMORY_LIMIT=50% GPUPOLICY_LIMIT=1GiB",
		"XLA_CLIENT_MEM_FRACTION=.5 PJRT_ALLOCATOR_FRACTION=2",
		"XLA_CLIENT_MEM_FRACTION=half",
		"XLA_CLIENT_MEM_FRACTION=NaN",
		"PJRT_ALLOCATOR_PREALLOCATE=maybe",
		"CUPY_GPU_MEMORY_LIMIT=8G",
	} {
		_, err := Prepare(settings.Arguments{}, strings.Fields(environ))
		for _, entry := range strings.Fields(environ) {
			if name, _, _ := strings.Cut(entry, "="); !errors.Is(err, invalid.Err) || !strings.Contains(err.Error(), name) {
				t.Errorf("%s: got %v, want bad input that names %s", environ, err, name)
			}
		}
	}
}
