"""The benchmark's job that the first argument names."""

import gc
import sys
from pathlib import Path

from torch_rounds import repeat

sys.path.append(str(Path(__file__).resolve().parents[4] / "bench"))
from workloads import torch_jobs


def one_round() -> list[float]:
    gc.collect()
    return [getattr(torch_jobs, sys.argv[1])()]


repeat(one_round)
