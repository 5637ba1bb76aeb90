"""The programs in programs/shaken. Each repeats one round until its input ends, and prints each round's results."""

from pathlib import Path

import pytest
from program import Json

PROGRAMS = Path(__file__).parent / "programs/shaken"
VARIABLES = {
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "NCCL_SOCKET_IFNAME": "lo",
}


def check_rounds(name: str, rounds: list[Json], plain_rounds: list[Json]) -> None:
    results, expected = ({tuple(reply["results"]) for reply in replies} for replies in (rounds, plain_rounds))
    seen = f"{name} gives {sorted(results)[:2]}, and plainly {sorted(expected)[:2]}"
    assert len(expected) == 1, f"the program does not repeat itself even when it is left alone: {seen}"
    assert len(results) == 1, f"its rounds differ: {seen}"
    # Another process may pick other kernels, which round differently. Integers are exact.
    for ours, theirs in zip(*results, *expected, strict=True):
        assert ours == (theirs if isinstance(theirs, int) else pytest.approx(theirs, rel=1e-3)), seen
