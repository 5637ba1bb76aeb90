"""What the surfaces need that would otherwise take a Wasm toolchain, or PyTorch."""

import os
import pickle
import shlex
from pathlib import Path

from checkout import Checkout
from tiny_policy import NO_OPINIONS, export, section


def clang(checkout: Checkout) -> str:
    """A PATH whose clang builds the smallest policy, and leaves its arguments in the project's folder."""
    folder = checkout.scratch / "toolchain"
    folder.mkdir(exist_ok=True)
    (folder / "built.wasm").write_bytes(NO_OPINIONS)
    (folder / "clang").write_text(f"""#!/bin/sh
case "$*" in *-print-prog-name*) exec echo clang;; esac
echo "$@" >arguments
while [ "$1" != -o ]; do shift; done
cp {shlex.quote(str(folder))}/built.wasm "$2"
""")
    (folder / "clang").chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


def faulty_policy(checkout: Checkout) -> Path:
    """A module that starts, and traps when it is asked how to grow."""
    functions = ["gpupolicy_abi_v1", "gpupolicy_buffer", "gpupolicy_init", "gpupolicy_grow"]
    sections = [
        section(1, b"\x60\0\0", b"\x60\1\x7f\1\x7f", b"\x60\2\x7f\x7f\1\x7f"),
        section(3, b"\0", b"\1", b"\2", b"\2"),
        section(5, b"\0\x11"),
        section(7, export("memory", 2, 0), *(export(name, 0, index) for index, name in enumerate(functions))),
        section(10, b"\2\0\x0b", b"\4\0\x41\x08\x0b", b"\4\0\x41\0\x0b", b"\3\0\0\x0b"),
    ]
    module = checkout.scratch / "faulty.wasm"
    module.write_bytes(b"\0asm\1\0\0\0" + b"".join(sections))
    return module


def snapshot_with_stacks(checkout: Checkout) -> Path:
    """A PyTorch snapshot with one block from before its history, and one made inside a library."""
    frames = [
        {"filename": "/venv/site-packages/torch/nn/linear.py", "line": 1, "name": "forward"},
        {"filename": "/home/train.py", "line": 2, "name": "main"},
    ]
    size = 1 << 20
    blocks = [
        {"address": address, "size": size, "requested_size": size, "state": "active_allocated", "frames": []}
        for address in (size, 2 * size)
    ]
    segment = {"device": 0, "address": size, "total_size": 2 * size, "stream": 0, "blocks": blocks}
    event = {"action": "alloc", "addr": size, "size": size, "stream": 0, "frames": frames}
    snapshot = checkout.scratch / "stacks.pickle"
    snapshot.write_bytes(pickle.dumps({"segments": [segment], "device_traces": [[event]]}, protocol=4))
    return snapshot
