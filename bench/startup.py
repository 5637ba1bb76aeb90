"""Time the way to the first tensor, with install() and without. It prints a JSON line for each process.

Each sample is a child forked after `import torch`, which takes seconds and is the same for both.
"""

import json
import multiprocessing
import sys
import time

import torch


def first_tensor(contender: str, report: bool) -> None:
    start = time.perf_counter()
    if contender == "lazyinit":
        import gpupolicy

        gpupolicy.install()
    torch.zeros(1, device="cuda").item()
    took = time.perf_counter() - start
    if report:
        print(json.dumps({"measure": "to the first tensor", "contender": contender, "value": took}), flush=True)


def main() -> None:
    for repeat in range(-1, int(sys.argv[1])):  # the first warms the caches
        for contender in ("default", "lazyinit"):
            child = multiprocessing.get_context("fork").Process(target=first_tensor, args=(contender, repeat >= 0))
            child.start()
            child.join()
            if child.exitcode:
                sys.exit(f"the process of {contender} failed")


if __name__ == "__main__":
    main()
