"""What the arbiter costs while its members are idle: `make bench-arbiter`. It needs no GPU."""

import argparse
import os
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from program import ROOT, START_SECONDS
from shared_card import SharedCard

MEMBER = ROOT / "build/bench/member"
MOST_PERCENT = 1
CONTEXT, CARD = 64, 256  # MiB for each member
SIZES = {"all fit": 64, "the card is short": 224}  # MiB in each member
AT_ONCE = 10


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def idle_percent(case: str, count: int, seconds: float) -> float:
    with ExitStack() as stack:
        machine = {
            "LD_LIBRARY_PATH": str(ROOT / "build/fake"),
            "FAKE_CUDA_SHARED": stack.enter_context(tempfile.NamedTemporaryFile()).name,
            "FAKE_CUDA_MEMORY": f"{CARD * count + 512}MiB",  # with the margin
            "FAKE_CUDA_CONTEXT": f"{CONTEXT}MiB",
        }
        card = SharedCard(stack)
        for first in range(0, count, AT_ONCE):
            numbers = range(first, min(first + AT_ONCE, count))
            for member in [card.member(f"m{n}", [MEMBER, str(SIZES[case])], **machine) for n in numbers]:
                member.receive(START_SECONDS)

        def all_idle() -> bool:
            return sum(member["idle_ns"] > 3e9 for member in card.members().values()) == count

        card.wait_until("all are idle", all_idle)
        before, used = card.status(), cpu_seconds(card.arbiter.process.pid)
        time.sleep(seconds)
        percent = 100 * (cpu_seconds(card.arbiter.process.pid) - used) / seconds
        decisions = card.status()["decisions"] - before["decisions"]
        on_host = sum(member["host_bytes"] for member in card.members().values()) >> 20
        cost = f"{percent:.2f}% of a core and {decisions} decisions in {seconds:g} s"
        print(f"{count} idle members, {case} ({on_host} MiB on the host): {cost}", flush=True)
        return percent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    if max(idle_percent(case, options.members, options.seconds) for case in SIZES) >= MOST_PERCENT:
        sys.exit(f"the target is under {MOST_PERCENT}%")


if __name__ == "__main__":
    main()
