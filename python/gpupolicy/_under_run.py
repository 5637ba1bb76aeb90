"""The adapters under `gpupolicy run`, whose sitecustomize calls this as the program imports a framework.

It opens no pool and chooses nothing, so the program may still call `install`.
"""

import importlib
import os
import runpy
from pathlib import Path
from types import ModuleType

from . import _driver
from ._adapters import torch_build


def build_for_torch(folder: str) -> None:
    """Build the adapter for a PyTorch that is about to be imported, or raise InstallError."""
    version = runpy.run_path(str(Path(folder, "version.py")))
    if version.get("cuda") and _driver.present():
        torch_build.build(torch_build.Target(Path(folder), version["__version__"], new_abi=True))


def serve(framework: str, module: ModuleType) -> None:
    """Put a framework's adapter in place, or raise InstallError."""
    if framework == "numba" and os.environ.get("NUMBA_CUDA_MEMORY_MANAGER", "default") != "default":
        return  # the interposer serves the manager that the user chose
    importlib.import_module(f"{__package__}._adapters.{framework}").prepare(module)()
