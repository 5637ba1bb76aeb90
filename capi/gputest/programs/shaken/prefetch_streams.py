"""The benchmark's prefetch_streams with small batches: side streams prepare what the main stream trains on."""

import copy
import random

import torch
import torch.nn.functional as F
from torch_rounds import checksum, repeat
from torchvision.models import resnet18

untrained = resnet18().cuda()
sides = [torch.cuda.Stream(), torch.cuda.Stream()]


def one_round() -> list[float]:
    model = copy.deepcopy(untrained)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for _ in range(6):
        side, batch = random.choice(sides), random.choice([8, 12, 16])
        with torch.cuda.stream(side):
            x = F.interpolate(torch.randn(batch, 3, 256, 256, device="cuda"), size=96, mode="bilinear")
        torch.cuda.current_stream().wait_stream(side)
        x.record_stream(torch.cuda.current_stream())
        with torch.autocast("cuda", torch.bfloat16):
            loss = F.cross_entropy(model(x), torch.randint(1000, (batch,), device="cuda"))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return [loss.item(), checksum(untrained.parameters())]


repeat(one_round)
