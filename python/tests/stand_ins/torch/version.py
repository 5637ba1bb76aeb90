import os

__version__ = os.environ.get("STAND_IN_TORCH_VERSION", "2.11.0")
cuda = os.environ.get("STAND_IN_TORCH_CUDA", "13.0") or None
