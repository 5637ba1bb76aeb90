"""The loop that the shaken programs share."""

import json
import select
import sys
from collections.abc import Callable

LEAST = 4


def repeat(one_round: Callable[[], list[float]]) -> None:
    """Print each round's results, until standard input ends. The first round may differ, as it warms up."""
    done = 0
    while done < LEAST or not select.select([sys.stdin], [], [], 0)[0]:
        print(json.dumps({"results": one_round()}), flush=True)
        done += 1
