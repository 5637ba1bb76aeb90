"""Time a cached pair as PyTorch's operators make it, adapter included. It prints a JSON line for each round."""

import ctypes
import json
import subprocess
import tempfile
from pathlib import Path

import torch

import gpupolicy
from gpupolicy._adapters import torch_build

ROUNDS, PAIRS = 7, 200_000


def compile_timer(folder: Path) -> ctypes.CDLL:
    target = torch_build.Target(Path(torch.__file__).parent, torch.__version__, torch.compiled_with_cxx11_abi())
    source, library = Path(__file__).with_suffix(".cpp"), folder / "pair.so"
    linking = ["-shared", "-fPIC", f"-L{target.root / 'lib'}", "-lc10", "-lc10_cuda"]
    subprocess.run(["g++", *torch_build.compiler_flags(target), source, "-o", library, *linking], check=True)
    timer = ctypes.CDLL(str(library))
    timer.current_allocator.restype = ctypes.c_void_p
    timer.time_pairs.argtypes = [ctypes.c_void_p, ctypes.c_int]
    timer.time_pairs.restype = ctypes.c_double
    return timer


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        timer = compile_timer(Path(folder))
    theirs = timer.current_allocator()
    gpupolicy.install()
    ours = timer.current_allocator()
    torch.empty(1, device="cuda")
    for _ in range(ROUNDS):
        for name, allocator in {"PyTorch": theirs, "gpupolicy": ours}.items():
            took = timer.time_pairs(allocator, PAIRS)
            print(json.dumps({"measure": "cached pair inside PyTorch", "contender": name, "value": took}))


if __name__ == "__main__":
    main()
