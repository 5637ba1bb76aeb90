"""Compiles the libraries and the command, and adds them to the wheel."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeParts(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux":
            raise RuntimeError("gpupolicy runs on Linux only")
        if missing := [tool for tool in ("go", "make", "cc") if shutil.which(tool) is None]:
            raise RuntimeError(
                f"building gpupolicy needs Go, make and a C compiler, and PATH has no {' or '.join(missing)}. "
                "A wheel built on another machine needs none of them."
            )
        root = Path(self.root)
        # `make wheel` has built them for an older glibc, and names their folder.
        parts = root / os.environ.get("GPUPOLICY_WHEEL_PARTS", "build")
        if "GPUPOLICY_WHEEL_PARTS" not in os.environ:
            subprocess.run(["make", "libs", "build/bin/gpupolicy"], cwd=root, check=True)
        if version == "editable":
            return  # the package finds them in the checkout
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-linux_{platform.machine()}"
        build_data["force_include"].update(
            {
                str(parts / "lib"): "gpupolicy/lib",
                str(parts / "bin/gpupolicy"): "gpupolicy/bin/gpupolicy",
                str(root / "capi/gpupolicy.h"): "gpupolicy/include/gpupolicy.h",
                str(root / "capi/adapter.h"): "gpupolicy/include/adapter.h",
            }
        )
