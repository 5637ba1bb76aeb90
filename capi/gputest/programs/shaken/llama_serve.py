"""The benchmark's llama_serve with a small model: batches of changing size, and a cache that grows."""

import random

import torch
from torch_rounds import checksum, repeat
from transformers import LlamaConfig, LlamaForCausalLM

VOCABULARY = 8000
config = LlamaConfig(
    vocab_size=VOCABULARY, hidden_size=512, intermediate_size=1408, num_hidden_layers=4, num_attention_heads=4
)
with torch.device("cuda"):
    model = LlamaForCausalLM(config).to(torch.bfloat16).eval()


def one_round() -> list[float]:
    total = 0
    for _ in range(3):
        ids = torch.randint(VOCABULARY, (random.randint(2, 12), random.randint(50, 400)), device="cuda")
        lengths = {"min_new_tokens": 8, "max_new_tokens": 8}
        out = model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, pad_token_id=0, **lengths)
        total += out.sum().item()
    return [total, checksum(model.parameters())]


repeat(one_round)
