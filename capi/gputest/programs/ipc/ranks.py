"""ranks.py RENDEZVOUS install|COMMAND: two ranks under gloo copy each other's weights through shared tensors.

In each round rank 1 is offloaded while rank 0 reads and writes its mailbox: by its own call after
install(), or else from outside by COMMAND, which is gpupolicy.
"""

import os
import subprocess
import sys

import torch
import torch.distributed as dist
from steps import MIB, expect, pool, say
from torch.multiprocessing.reductions import reduce_tensor

import gpupolicy

RENDEZVOUS, HOW = sys.argv[1:]
if HOW == "install":
    gpupolicy.install()

COUNT = 25 * MIB + 128


def weights_of(rank: int, turn: int) -> torch.Tensor:
    return torch.arange(COUNT, dtype=torch.int32, device="cuda") * (rank + 2) + turn


def meet() -> None:
    """A barrier that is sure to submit nothing to the card."""
    dist.all_reduce(torch.zeros(1))


def steer(action: str, rank: int, pid: int) -> None:
    torch.cuda.synchronize()
    meet()
    if HOW == "install" and rank == 1:
        getattr(gpupolicy, action)()
    elif HOW != "install" and rank == 0:
        done = subprocess.run([HOW, action, str(pid)], capture_output=True, text=True)
        say(f"{action} gives {done.returncode}: {done.stdout}{done.stderr}")
        assert "anchored" in done.stdout + done.stderr if action == "pause" else done.returncode == 0
    meet()


def work(rank: int) -> None:
    dist.init_process_group("gloo", init_method=f"file://{RENDEZVOUS}", rank=rank, world_size=2)
    below, mailbox, above = (weights_of(rank, turn) for turn in (-1, 0, -2))
    private = torch.full((512 * MIB,), rank + 1, dtype=torch.uint8, device="cuda")
    offers: list = [None, None]
    dist.all_gather_object(offers, (os.getpid(), reduce_tensor(mailbox)))
    pid, (rebuild, arguments) = offers[1 - rank]

    for turn in range(1, 4):
        mailbox.copy_(weights_of(rank, turn))
        steer("pause", rank, pid)
        if rank == 0:
            if turn == 1:  # from a process that has left the card
                theirs = rebuild(*arguments)
            expect("rank 1's weights", torch.equal(theirs, weights_of(1, turn)), True)
            theirs.copy_(weights_of(0, 10 * turn))
        else:
            expect("all but the mailbox has left", pool("held_bytes") <= mailbox.nbytes + 32 * MIB, True)
            expect("it is on the host", pool("host_bytes") >= private.nbytes, True)
        steer("resume", rank, pid)
        if rank == 1:
            if turn == 1:
                theirs = rebuild(*arguments)
            expect("on the host", pool("host_bytes"), 0)
            expect("what rank 0 wrote", torch.equal(mailbox, weights_of(0, 10 * turn)), True)
            expect("rank 0's weights", torch.equal(theirs, weights_of(0, turn)), True)
        whole = torch.equal(below, weights_of(rank, -1)), torch.equal(above, weights_of(rank, -2))
        expect("its own data", (*whole, private.min().item(), private.max().item()), (True, True, rank + 1, rank + 1))
        meet()
    del theirs
    meet()
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(work, nprocs=2)
