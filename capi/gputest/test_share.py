"""Sharing a real card: three frameworks that do not fit on it together, while a neighbour and the arbiter die."""

import sys
from contextlib import ExitStack

from program import DRIVER, START_SECONDS, Program
from shaken import PROGRAMS, VARIABLES, check_rounds
from shared_card import GIB, SharedCard, say

FRAMEWORKS = {"prefetch_streams": "torch", "jax_training": "jax.numpy", "cupy_threads": "cupy"}
LOAD = 3  # GiB in each program
FREE = 9 * GIB  # after four contexts and the margin, room for one program and not for two


def laden(name: str, gib: int) -> list[object]:
    return [sys.executable, PROGRAMS / "laden.py", name, FRAMEWORKS[name], str(gib)]


def test_three_frameworks_outlive_a_member_and_the_arbiter_alone(stack: ExitStack) -> None:
    plain = {
        name: Program(stack, f"{name}, plainly", laden(name, 0), XLA_PYTHON_CLIENT_PREALLOCATE="false", **VARIABLES)
        for name in FRAMEWORKS
    }
    for program in plain.values():
        program.process.stdin.close()
    expected = {name: program.finish(START_SECONDS)[1:] for name, program in plain.items()}
    ballast = Program(stack, "the ballast", DRIVER)
    ballast.receive()
    say(f"{ballast.ask({'do': 'hog', 'leave': FREE})['bytes'] / GIB:.1f} GiB are free")

    card = SharedCard(stack, turn="1s")
    survivors = [card.member(name, laden(name, LOAD), **VARIABLES) for name in FRAMEWORKS]
    victim = card.member("victim", laden("cupy_threads", LOAD), **VARIABLES)
    card.await_replies("all have loaded", [*survivors, victim], START_SECONDS)
    say(f"loaded: {card.summary()}")
    for program in [victim, *survivors]:
        program.receive()
        program.send("go")

    def some_wait() -> bool:
        return any(member["state"] == "waiting" for member in card.members().values())

    card.wait_until("the victim works while others wait", lambda: victim.replies.qsize() > 0 and some_wait())
    say(f"killing the victim: {card.summary()}")
    victim.kill()
    card.wait_until("the victim has left", lambda: set(card.members()) == set(FRAMEWORKS))
    card.wait_until("one works while others wait", lambda: any(p.replies.qsize() for p in survivors) and some_wait())
    say(f"killing the arbiter: {card.summary()}")
    card.arbiter.kill()

    card.wait_until("all have a new arbiter", lambda: set(card.members()) == set(FRAMEWORKS))
    assert card.status()["pid"] != card.arbiter.process.pid
    waited: set[str] = set()
    came_back: set[str] = set()

    def all_took_turns() -> bool:
        for name, member in card.members().items():
            if "its turn" in member.get("why", ""):
                waited.add(name)
            elif name in waited and member["state"] == "running":
                came_back.add(name)
        return came_back == set(FRAMEWORKS)

    card.wait_until("all have waited for a turn from it, and had one", all_took_turns, 60)
    for program in survivors:
        stats = program.pool()
        say(f"{program.name}: {stats['evicted_bytes'] / GIB:.1f} GiB out, {stats['restored_bytes'] / GIB:.1f} GiB in")
        assert stats["evicted_bytes"] > GIB / 4 and stats["restored_bytes"] > GIB / 4, "its data has not moved"
        program.process.stdin.close()
    for program in survivors:
        check_rounds(program.name, program.finish(), expected[program.name])
