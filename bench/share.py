"""What sharing a card costs: a switch, taking turns, being a member when all fits, and a wait at a high priority.

Plain servers come first. They give the answers that all later ones must repeat, and the pace of a server alone.
"""

import argparse
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import gate
from figures import Row
from program import DRIVER, SERVER, START_SECONDS, Program, Server, under_spill
from shared_card import GIB, SharedCard, say

HERE = Path(__file__).resolve().parent
BY_HAND = [sys.executable, HERE / "by_hand.py"]
TRAINER = [sys.executable, HERE / "workloads/trainer.py"]

PARTS = ["switch", "by-hand", "checkpoint", "busy", "fits", "priority"]
KINDS = {"eager": [], "graph": ["--graph"]}
THREE = ["eager", "eager", "graph"]
SWITCH, COPY_IN = "sharing: a request to an offloaded server", "a pinned copy in of its weights"

SPARE = 5 * GIB  # left free beside one server's weights: 13 GiB in all, for 8
IDLE_NS = 1.2e9  # beyond fairshare's idle
STILL_SECONDS = 0.6  # several times what one batch of host pages takes to make


def all_answer(servers: list[Server], passes: int, seconds: float) -> float:
    began = time.perf_counter()
    for server in servers:
        server.program.send(passes)
    for server in servers:
        server.check(server.program.receive(max(0, began + seconds - time.perf_counter())))
    return time.perf_counter() - began


def await_host_pages(card: SharedCard, members: list[Program]) -> None:
    """Return once no member has made host pages or shadows, or moved data, for a while."""
    last, since = [], time.monotonic()

    def still() -> bool:
        nonlocal last, since
        now = [(s["host_held_bytes"], s["shadowed_bytes"], s["host_bytes"]) for s in map(Program.pool, members)]
        if now != last:
            last, since = now, time.monotonic()
        return time.monotonic() > since + STILL_SECONDS

    card.wait_until("the host pages exist", still)


class Sharing:
    def __init__(self, stack: ExitStack, options: argparse.Namespace) -> None:
        self.gib, self.repeats, self.work, self.parts = options.gib, options.repeats, options.work, options.parts
        self.expected: dict[str, list[float]] = {}
        self.pass_seconds: dict[str, float] = {}
        self.failures: list[str] = []
        self.driver = Program(stack, "the driver's worker", DRIVER)

    def attempt(self, part: str, measure: Callable[[], Iterator[Row]]) -> Iterator[Row]:
        if part in self.parts:
            say(part)
            try:
                yield from measure()
            except (OSError, RuntimeError):  # the next part may work all the same
                traceback.print_exc()
                self.failures.append(part)

    def command(self, kind: str) -> list[object]:
        return [*SERVER, str(self.gib), *KINDS[kind]]

    def copy(self, out: bool) -> float:
        return self.driver.ask({"do": "copy", "size": self.gib * GIB, "out": out})["seconds"]

    @contextmanager
    def crowded_card(self) -> Iterator[SharedCard]:
        with ExitStack() as stack:
            ballast = Program(stack, "the ballast", DRIVER)
            ballast.receive()
            say(f"{ballast.ask({'do': 'hog', 'leave': self.gib * GIB + SPARE})['bytes'] / GIB:.2f} GiB are free")
            yield SharedCard(stack)

    def without_sharing(self) -> Iterator[Row]:
        with ExitStack() as stack:
            programs = {kind: Program(stack, f"a plain {kind} server", self.command(kind)) for kind in KINDS}
            movers = [Program(stack, "a mover", [*BY_HAND, str(self.gib)]) for _ in range(2) if "by-hand" in self.parts]
            for each in [self.driver, *movers]:
                each.receive(START_SECONDS)
            servers = {kind: Server(program) for kind, program in programs.items()}
            for kind, server in servers.items():
                self.expected[kind], self.pass_seconds[kind] = server.expected, server.answer(20) / 20
                if "busy" in self.parts:  # a quarter of the work is enough to show the pace
                    passes = self.passes_for(self.work / 4)
                    self.pass_seconds[kind] = server.answer(passes, self.work + 30) / passes
                say(f"{kind}, alone: {server.expected}, {self.pass_seconds[kind] * 1e3:.2f} ms a pass")
            self.copy(out=True)  # it makes its buffers
            self.copies_in = [self.copy(out=False) for _ in range(self.repeats)]
            self.copies_out = [self.copy(out=True) for _ in range(self.repeats)]
            yield Row(SWITCH, COPY_IN, "s", self.copies_in)
            yield from self.attempt("by-hand", partial(self.by_hand, movers))
            yield from self.attempt("checkpoint", partial(self.checkpoint, servers["eager"]))

    def passes_for(self, seconds: float) -> int:
        return max(1, round(seconds / self.pass_seconds["eager"]))

    def by_hand(self, movers: list[Program]) -> Iterator[Row]:
        holder, other = movers
        holder.ask("in")
        seconds = []
        for _ in range(1 + self.repeats):
            began = time.perf_counter()
            holder.ask("out")
            other.ask("in")
            seconds.append(time.perf_counter() - began)
            holder, other = other, holder
        yield Row(SWITCH, "by hand, out and then in", "s", seconds[1:], against=COPY_IN)

    def checkpoint(self, server: Server) -> Iterator[Row]:
        out, back = gate.checkpoints_of(server, self.driver, min(self.repeats, 2))
        seconds = [first + second for first, second in zip(out.samples, back.samples, strict=False)]
        yield Row(SWITCH, gate.CHECKPOINT, "s", seconds, against=COPY_IN, absent=out.absent)

    def three_servers(self) -> Iterator[Row]:
        if not {"switch", "busy"} & set(self.parts):
            return
        with self.crowded_card() as card:
            programs = [card.member(f"{kind}-{n}", self.command(kind)) for n, kind in enumerate(THREE)]
            card.await_replies("all have loaded", programs, START_SECONDS)
            servers = [Server(program, self.expected[kind]) for program, kind in zip(programs, THREE, strict=True)]
            yield from self.attempt("switch", partial(self.switch, card, servers))
            yield from self.attempt("busy", partial(self.busy, card, servers))

    def switch(self, card: SharedCard, servers: list[Server]) -> Iterator[Row]:
        programs, seconds, moved = [server.program for server in servers], [], []
        for repeat in range(1 + self.repeats):
            card.wait_until("all are idle", lambda: all(each.pool()["idle_ns"] > IDLE_NS for each in programs))
            if repeat:
                await_host_pages(card, programs)
            server = max(servers, key=lambda each: each.program.pool()["host_bytes"])
            say(card.summary())
            before = server.program.pool()["restored_bytes"]
            seconds.append(server.answer())
            moved.append((server.program.pool()["restored_bytes"] - before) / GIB)
            say(f"{server.program.name} answers in {seconds[-1]:.3f} s, with {moved[-1]:.2f} GiB brought in")
        yield Row(SWITCH, "--share, the first switch", "s", seconds[:1], against=COPY_IN)
        yield Row(SWITCH, "--share", "s", seconds[1:], against=COPY_IN)
        yield Row("sharing: brought in for that request", "--share", "GiB", moved[1:])

    def busy(self, card: SharedCard, servers: list[Server]) -> Iterator[Row]:
        programs, passes = [server.program for server in servers], self.passes_for(self.work)
        await_host_pages(card, programs)
        before, began = card.status(), time.perf_counter()
        for each in programs:
            each.send(passes)
        card.await_replies("all have done their work", programs, 5 * self.work + 20)
        together, after = time.perf_counter() - began, card.status()
        for server in servers:
            server.check(server.program.receive())
        say(f"{passes} passes each in {together:.1f} s, with {after['switches'] - before['switches']} switches")
        measure, apart = "sharing: work done by three busy servers", sum(self.pass_seconds[kind] for kind in THREE)
        yield Row(measure, "one after another", "passes/s", [len(THREE) / apart])
        yield Row(measure, "--share", "passes/s", [len(THREE) * passes / together], against="one after another")

    def fits(self) -> Iterator[Row]:
        """Each contender is two servers that work at once: three of three would not fit on an H100."""
        with ExitStack() as stack:
            card = SharedCard(stack)
            # What the second differs by from the first is what chance alone does to a ratio.
            programs = {
                name: {kind: Program(stack, f"{name}, {kind}", under_spill(self.command(kind))) for kind in KINDS}
                for name in ("spill", "spill, in other processes")
            } | {"--share": {kind: card.member(kind, self.command(kind)) for kind in KINDS}}
            teams = {name: [Server(team[k], self.expected[k]) for k in KINDS] for name, team in programs.items()}
            names, passes = list(teams), self.passes_for(0.5)
            seconds: dict[str, list[float]] = {name: [] for name in names}
            for repeat in range(1 + self.repeats):  # the first warms up
                first = repeat % len(names)
                for name in names[first:] + names[:first]:
                    seconds[name].append(all_answer(teams[name], passes, 30))
            moved = any(each.pool()["evicted_bytes"] for each in programs["--share"].values())
            if moved or len(card.members()) != len(KINDS):
                raise RuntimeError(f"these are not two members that fit: {card.summary()}")
        for name, samples in seconds.items():
            yield Row("sharing: two busy servers that fit", name, "s", samples[1:], against="spill")

    def priority(self) -> Iterator[Row]:
        with self.crowded_card() as card:
            program = card.member("server", self.command("eager"), "--priority", "1")
            trainer = card.member("trainer", [*TRAINER, str(self.gib)])
            card.await_replies("both have loaded", [program, trainer], START_SECONDS)
            server = Server(program, self.expected["eager"])
            trainer.receive()

            def displaced() -> bool:
                return program.pool()["host_bytes"] > 0 and trainer.pool()["host_bytes"] == 0

            waits, lacking = [], []
            for repeat in range(1 + self.repeats):
                card.wait_until("the job has displaced the server", displaced)
                if repeat:
                    await_host_pages(card, [program, trainer])
                queued = trainer.ask("how long is a step")["step_seconds"]
                (state,) = card.status()["cards"]
                lacking.append((sum(each["need_bytes"] for each in state["members"]) - state["room_bytes"]) / GIB)
                say(card.summary())
                waits.append(server.answer())
                say(f"the server answers in {waits[-1]:.3f} s; {lacking[-1]:.2f} GiB had to move")
        must_move = statistics.median(lacking)
        copies = [(out + in_) * must_move / self.gib for out, in_ in zip(self.copies_out, self.copies_in, strict=True)]
        measure, copy = "sharing: a request at priority 1, beside training", "a copy out and in of what must move"
        yield Row(measure, copy, "s", copies)
        yield Row(measure, "the job's queued work", "s", [queued])
        yield Row(measure, "the first answer", "s", waits[:1], against=copy)
        yield Row(measure, "later answers", "s", waits[1:], against=copy)
        yield Row(measure, "the longest of those, less the queued work", "s", [max(waits[1:]) - queued], against=copy)


def measure(options: argparse.Namespace) -> Iterator[Row]:
    with ExitStack() as stack:
        bench = Sharing(stack, options)
        yield from bench.without_sharing()
        yield from bench.attempt("fits", bench.fits)
        yield from bench.three_servers()
        yield from bench.attempt("priority", bench.priority)
    if bench.failures:
        raise RuntimeError(f"not measured: {', '.join(bench.failures)}")
