"""The loop for PyTorch, in which each round starts from the same seed."""

import random
from collections.abc import Callable, Iterable

import rounds
import torch

torch.backends.cudnn.deterministic = True
torch.backends.cuda.enable_cudnn_sdp(False)  # its results differ from run to run, under any allocator
torch.manual_seed(0)


def checksum(tensors: Iterable[torch.Tensor]) -> int:
    """It shows a wrong bit that rounding would hide."""
    return int(sum(tensor.detach().flatten().view(torch.int16).sum() for tensor in tensors))


def repeat(one_round: Callable[[], list[float]]) -> None:
    def seeded() -> list[float]:
        random.seed(0)
        torch.manual_seed(0)
        return one_round()

    rounds.repeat(seeded)
