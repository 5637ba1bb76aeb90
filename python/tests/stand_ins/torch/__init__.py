import os
from types import SimpleNamespace

from . import version

__version__ = version.__version__
backend_options = os.environ.get("PYTORCH_CUDA_ALLOC_CONF")  # as they were when it loaded
cuda = SimpleNamespace(mem_get_info=lambda device=None: (0, 0), memory=SimpleNamespace())
_C = SimpleNamespace(_GLIBCXX_USE_CXX11_ABI=True)

if os.environ.setdefault("STAND_IN_TORCH_MODULE", str(id(globals()))) != str(id(globals())):
    raise RuntimeError("PyTorch cannot be run twice in one process")
