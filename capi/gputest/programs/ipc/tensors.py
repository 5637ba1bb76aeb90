"""tensors.py CASE [install]: CUDA tensors that go through torch.multiprocessing."""

import resource
import sys
import time
from multiprocessing.connection import Connection

import torch
import torch.multiprocessing  # teaches pipes to carry tensors
from steps import MIB, eventually, expect, join, pool, say, spawn

import gpupolicy

if "install" in sys.argv[2:]:
    gpupolicy.install()

ODD = 41 * MIB + 512  # so that it shares its first and last page


def filled(size: int, value: int) -> torch.Tensor:
    return torch.full((size,), value, dtype=torch.uint8, device="cuda")


def extremes(tensor: torch.Tensor) -> tuple[int, int]:
    return tensor.min().item(), tensor.max().item()


def obey(sender: Connection) -> None:
    """Keeps the last tensor that it got. A number is to be written there, and each message is answered with a look."""
    while (order := sender.recv()) is not None:
        if isinstance(order, torch.Tensor):
            tensor = order
            say(f"received {tensor.nbytes} bytes at {tensor.data_ptr():#x}")
        elif isinstance(order, int):
            tensor.fill_(order)
        sender.send(extremes(tensor))


def ask(receiver: Connection, order: object) -> object:
    torch.cuda.synchronize()
    receiver.send(order)
    return receiver.recv()


def same_memory() -> None:
    receiver, process = spawn(obey)
    below, shared, above = (filled(ODD, value) for value in (7, 1, 7))
    expect("as sent", ask(receiver, shared), (1, 1))
    expect("anchored", pool("anchored_bytes"), ODD)
    shared.fill_(2)
    expect("after the sender's write", ask(receiver, "look"), (2, 2))
    ask(receiver, 3)
    expect("after the receiver's write", [extremes(t) for t in (below, shared, above)], [(7, 7), (3, 3), (7, 7)])
    shared[MIB:].fill_(4)
    expect("a view of it", ask(receiver, shared[MIB:]), (4, 4))

    del below, shared, above
    torch.cuda.ipc_collect()
    torch.cuda.empty_cache()
    filled(4 * ODD, 9)
    expect("after the sender has dropped it", ask(receiver, "look"), (4, 4))
    receiver.send(None)
    join(process)
    torch.cuda.ipc_collect()
    say("the end")


def send_and_end(receiver: Connection) -> None:
    tensor = filled(ODD, 5)
    receiver.send(tensor)
    receiver.recv()


def sender_ends() -> None:
    sender, process = spawn(send_and_end)
    tensor = sender.recv()
    expect("as sent", extremes(tensor), (5, 5))
    sender.send(None)
    join(process)
    filled(4 * ODD, 9)
    expect("after the sender's end", extremes(tensor + 1), (6, 6))


def check_many(sender: Connection) -> None:
    torch.cuda.synchronize()
    for what in ("small tensors", "one large tensor"):
        sender.poll(None)
        began = time.monotonic()
        tensors = sender.recv()
        say(f"opening {what} took {time.monotonic() - began:.3f} s")
        sender.send([extremes(tensor) for tensor in tensors])
        began = time.monotonic()
        del tensors
        say(f"closing took {time.monotonic() - began:.3f} s")
    sender.send("closed")


def few_files() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
    receiver, process = spawn(check_many)
    small = [filled(1000 + n, n % 251) for n in range(500)]
    expect("500 arrived whole", ask(receiver, small) == [(n % 251,) * 2 for n in range(500)], True)
    expect("256 pages or more", ask(receiver, [filled(4096 * MIB, 8)]), [(8, 8)])
    receiver.recv()
    del small
    torch.cuda.ipc_collect()
    eventually("all has come back", lambda: pool("anchored_bytes") == 0)
    join(process)


if __name__ == "__main__":
    {case.__name__: case for case in (same_memory, sender_ends, few_files)}[sys.argv[1]]()
