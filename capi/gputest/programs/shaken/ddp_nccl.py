"""Training under DistributedDataParallel, with NCCL and one rank."""

import torch
import torch.distributed as dist
from torch import nn
from torch_rounds import checksum, repeat

WIDTH = 1024
torch.cuda.set_device(0)
dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
layers = nn.Sequential(*(part for _ in range(6) for part in (nn.Linear(WIDTH, WIDTH), nn.Tanh()))).cuda()
untrained = {name: tensor.clone() for name, tensor in layers.state_dict().items()}
model = nn.parallel.DistributedDataParallel(layers, device_ids=[0], bucket_cap_mb=4)


def one_round() -> list[float]:
    layers.load_state_dict(untrained)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for _ in range(10):
        x = torch.randn(256, WIDTH, device="cuda")
        loss = nn.functional.mse_loss(model(x), x)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    # With one rank, a reduction in place gives NCCL nothing to do. This makes it copy.
    gathered = torch.empty_like(x)
    dist.all_gather_into_tensor(gathered, x)
    return [loss.item(), layers[0].bias.norm().item(), checksum([gathered, *untrained.values()])]


repeat(one_round)
dist.destroy_process_group()
