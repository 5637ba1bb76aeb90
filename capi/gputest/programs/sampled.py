"""sampled.py SAMPLER.so [install]: training that is bound by the CPU, under a profiler that starts late."""

import ctypes
import json
import sys

import torch

if "install" in sys.argv[2:]:
    import gpupolicy

    gpupolicy.install()

torch.manual_seed(0)
layers = [layer for _ in range(8) for layer in (torch.nn.Linear(256, 256), torch.nn.Tanh())]
model = torch.nn.Sequential(*layers).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.01, foreach=False)
sampler = ctypes.CDLL(sys.argv[1])
assert sampler.start_sampling() == 0
for step in range(3000):
    batch = torch.randn(64 << step % 8, 256, device="cuda")
    loss = (model(batch) - batch).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 100 == 0:
        torch.cuda.empty_cache()  # so that the policy is asked again
weights = sum(parameter.double().square().sum().item() for parameter in model.parameters())
print(json.dumps({"result": [loss.item(), weights], "samples": sampler.stop_sampling()}))
