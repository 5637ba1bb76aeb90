"""python laden.py PROGRAM FRAMEWORK GIB: one of these programs, with more data that each round changes and checks.

It prints "ready" after a first round, and goes on after a line on standard input.
"""

import importlib
import runpy
import sys
from collections.abc import Callable
from pathlib import Path

import rounds

WORDS = 1 << 25  # a block is 128 MiB
program, framework, gib = sys.argv[1:]
repeat_unladen = rounds.repeat


def repeat(one_round: Callable[[], list[float]]) -> None:
    arrays = importlib.import_module(framework)
    index = arrays.arange(WORDS, dtype=arrays.int32, **({"device": "cuda"} if framework == "torch" else {}))
    blocks = [index + n * WORDS for n in range(8 * int(gib))]
    done = 0

    def laden_round() -> list[float]:
        nonlocal done
        done += 1
        for n in range(len(blocks)):
            blocks[n] += 1
        wrong = sum(bool((block != index + (n * WORDS + done)).any()) for n, block in enumerate(blocks))
        if wrong:
            sys.exit(f"{program}: {wrong} blocks have wrong contents in round {done}")
        return one_round()

    laden_round()
    print("ready", flush=True)
    sys.stdin.readline()
    repeat_unladen(laden_round)


rounds.repeat = repeat
runpy.run_path(str(Path(__file__).with_name(f"{program}.py")))
