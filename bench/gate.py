"""What the gate costs while it is open, and how fast a server gives way and wakes behind it."""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from figures import Row
from program import DRIVER, SERVER, START_SECONDS, Program, RefusedError, Server, offloaded, under_spill

HERE = Path(__file__).resolve().parent
MIB = 2**20

# What the second differs by from the first is what chance alone does to a ratio.
GATES = {"no gate": False, "no gate, in a second process": False, "the gate": True}
MOVES = ["at-hand", "shadowed", "waking", "checkpoint"]
COPY, CHECKPOINT = "a pinned copy", "the driver's checkpoint"
MOST_CHECKPOINTS = 3  # each takes seconds


def worker(stack: ExitStack, name: str, *command: str | Path, **variables: str) -> Program:
    if not GATES[name]:
        variables["GPUPOLICY_GATE"] = "off"
    # The pool must not give its cache back while the other contenders take their turns.
    return Program(stack, name, under_spill([sys.executable, *command], idle="1h"), **variables)


def race(job: str, workers: list[Program], repeats: int) -> Iterator[Row]:
    """Time warm workers in turns, a different one going first each time."""
    seconds: dict[str, list[float]] = {each.name: [] for each in workers}
    for each in workers:
        if (stats := each.pool())["gated"] != GATES[each.name]:
            raise RuntimeError(f"{each.name!r} is not what its name says: {stats}")
    for repeat in range(repeats):
        first = repeat % len(workers)
        for each in workers[first:] + workers[:first]:
            seconds[each.name].append(each.ask({"job": job})["seconds"])
    for name, samples in seconds.items():
        yield Row(f"{job}: steady time under run", name, "s", samples, against="no gate")


def open_under_torch(options: argparse.Namespace) -> Iterator[Row]:
    with ExitStack() as stack:
        workers = [worker(stack, name, HERE / "job_worker.py", "") for name in GATES]
        for job in options.jobs:
            for each in workers:
                each.send({"job": job})
            for each in workers:
                each.receive(START_SECONDS)
            yield from race(job, workers, options.repeats)
            for each in workers:
                each.ask({"stop": True})


def open_under_jax(options: argparse.Namespace) -> Iterator[Row]:
    with ExitStack() as stack:
        # XLA picks its kernels by timing them, so the first worker compiles alone, and for all.
        cache = {
            "JAX_COMPILATION_CACHE_DIR": stack.enter_context(tempfile.TemporaryDirectory()),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        first, *others = GATES
        workers = [worker(stack, first, HERE / "jax_worker.py", **cache)]
        workers[0].receive(START_SECONDS)
        workers += [worker(stack, name, HERE / "jax_worker.py", **cache) for name in others]
        for each in workers[1:]:
            each.receive(START_SECONDS)
        yield from race("jax_job", workers, options.repeats)


class Moves:
    """One server under spill, whose settings are swapped for each measure, and a bare context beside it."""

    def __init__(self, stack: ExitStack, gib: int, repeats: int) -> None:
        self.repeats = repeats
        self.keep_host = (gib * 1024 + 512) * MIB  # the weights, and all else that the server has
        self.driver = Program(stack, "the driver's worker", DRIVER)
        self.driver.receive()
        self.copy(MIB, out=True)  # it makes its buffers
        self.free_at_first = self.driver.ask({"do": "free"})["bytes"]
        bare = Program(stack, "a bare context", DRIVER)
        bare.receive()
        self.context = self.taken()
        bare.finish()
        command = under_spill([*SERVER, str(gib)], keep_host=f"{self.keep_host // MIB}MiB")
        self.server = Server(Program(stack, "the server", command))
        self.live = self.server.program.pool()["live_bytes"]

    def taken(self) -> float:
        return (self.free_at_first - self.driver.ask({"do": "free"})["bytes"]) / MIB

    def copy(self, size: int, out: bool) -> float:
        return self.driver.ask({"do": "copy", "size": size, "out": out})["seconds"]

    def configure(self, **settings: str) -> None:
        self.server.program.pool("swap", policy="spill", set=settings | {"keep_host": f"{self.keep_host // MIB}MiB"})
        self.server.answer()

    def give_way(self, contender: str, counter: str, least: int) -> Iterator[Row]:
        program, copies, pauses = self.server.program, [], []
        for _ in range(self.repeats):
            program.wait_until(f"at {least} {counter}", lambda stats: stats[counter] >= least)
            copies.append(self.copy(self.live, out=True))
            began = time.perf_counter()
            stats = program.pool("pause")
            pauses.append(time.perf_counter() - began)
            program.pool("resume")
            if stats["held_bytes"]:
                raise RefusedError(f"the pause left memory on the card: {stats}")
            self.server.answer()
        yield Row(f"giving way, {contender}", COPY, "s", copies)
        yield Row(f"giving way, {contender}", contender, "s", pauses, against=COPY)

    def at_hand(self) -> Iterator[Row]:
        self.configure()
        yield from self.give_way("host pages at hand", "host_held_bytes", self.keep_host - 64 * MIB)

    def shadowed(self) -> Iterator[Row]:
        self.configure(shadow_after="200ms")
        yield from self.give_way("shadowed", "shadowed_bytes", self.live)

    def waking(self) -> Iterator[Row]:
        self.configure(offload_after="1s")
        copies, wakes, left = [], [], []
        for _ in range(self.repeats):
            self.server.program.wait_until("offloaded", offloaded)
            copies.append(self.copy(self.live, out=False))
            left.append(self.taken())
            wakes.append(self.server.answer())
        yield Row("waking, to the first result", COPY, "s", copies)
        yield Row("waking, to the first result", "offload_after", "s", wakes, against=COPY)
        yield Row("left on the card", "a bare context", "MiB", [self.context])
        yield Row("left on the card", "an idle server with offload_after", "MiB", left, against="a bare context")


def checkpoints_of(server: Server, driver: Program, repeats: int) -> tuple[Row, Row]:
    """How long the driver takes to checkpoint a plain server, and to restore it as far as its first result."""
    out = Row("giving way, against the driver", CHECKPOINT, "s", [])
    back = Row("waking, against the driver", CHECKPOINT, "s", [])
    for _ in range(repeats):
        for row, steps in (out, ["Lock", "Checkpoint"]), (back, ["Restore", "Unlock"]):
            reply = driver.ask({"do": "checkpoint", "pid": server.program.process.pid, "steps": steps})
            if "error" in reply:
                out.absent = back.absent = f"unavailable: {reply['error']}"
                return out, back
            row.samples.append(reply["seconds"] + (server.answer() if row is back else 0))
    return out, back


def checkpoints(gib: int, repeats: int) -> tuple[Row, Row]:
    with ExitStack() as stack:
        driver = Program(stack, "the driver's worker", DRIVER)
        server = Server(Program(stack, "the server", [*SERVER, str(gib)]))
        driver.receive()
        return checkpoints_of(server, driver, repeats)


def moves(options: argparse.Namespace) -> Iterator[Row]:
    ours: list[Row] = []
    failures: list[str] = []
    with ExitStack() as stack:
        bench = Moves(stack, options.gib, options.repeats)
        for name, measure in ("at-hand", bench.at_hand), ("shadowed", bench.shadowed), ("waking", bench.waking):
            try:
                for row in measure() if name in options.moves else ():
                    ours += [row] if row.against == COPY else []
                    yield row
            except (TimeoutError, RefusedError) as error:  # the next measure may work all the same
                print(f"{name}: {error}", file=sys.stderr, flush=True)
                failures.append(name)
    if "checkpoint" in options.moves:
        for theirs in checkpoints(options.gib, min(options.repeats, MOST_CHECKPOINTS)):
            yield theirs
            for row in ours:
                if row.measure.partition(",")[0] == theirs.measure.partition(",")[0]:
                    yield replace(row, measure=theirs.measure, against=CHECKPOINT)
    if failures:
        raise RuntimeError(f"not measured: {', '.join(failures)}")
