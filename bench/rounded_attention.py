"""KL of a llama.cpp cache type in transformers, with the `gguf` package's rounding."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AttentionInterface, AutoModelForCausalLM


def round_trip(x: torch.Tensor, cache: str, rotated: bool) -> torch.Tensor:
    """A rotation spans the whole head, as llama.cpp's does at a head size of 64."""
    basis = torch.eye(1 if rotated else x.shape[-1])
    while len(basis) < x.shape[-1]:
        basis = torch.kron(torch.tensor([[1, 1], [1, -1]]) / 2**0.5, basis)
    kind = gguf.GGMLQuantizationType[cache.upper()]
    decoded = gguf.dequantize(gguf.quantize((x @ basis).numpy(), kind), kind)
    return torch.from_numpy(decoded) @ basis


def mean_kl(
    model: Path, chunks: NDArray[np.int32], cache: str, rotated: bool, round_queries: bool
) -> float:
    """Scores the second half of each row of `chunks`, as llama-perplexity does."""
    exact = True

    def attend(module: Any, q: Any, k: Any, v: Any, mask: Any, **_: Any) -> tuple[Any, None]:
        if not exact:
            k, v = round_trip(k, cache, rotated), round_trip(v, cache, rotated)
            q = round_trip(q, "q8_0", rotated) if round_queries else q
        out = torch.nn.functional.scaled_dot_product_attention(
            q, k, v, is_causal=True, enable_gqa=True
        )
        return out.transpose(1, 2), None

    AttentionInterface.register("rounded", attend)
    network = AutoModelForCausalLM.from_pretrained(
        model, dtype=torch.float32, attn_implementation="rounded"
    )
    kls = []
    for chunk in torch.from_numpy(chunks).long():
        log_p = {}
        for exact in (True, False):
            with torch.no_grad():
                logits = network(chunk[None], logits_to_keep=len(chunk) // 2).logits[0, :-1]
            log_p[exact] = logits.double().log_softmax(-1)
        kls.append((log_p[True].exp() * (log_p[True] - log_p[False])).sum(-1).mean())
    return float(np.mean(kls))
