"""KL of a llama.cpp cache type in transformers, with the `gguf` package's rounding."""

from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AttentionInterface, AutoModelForCausalLM


class Rounding(NamedTuple):
    cache: str
    rotated: bool
    queries: bool  # Whether they are rounded too, to q8_0.


def round_trip(x: torch.Tensor, cache: str, rotated: bool) -> torch.Tensor:
    """A rotation spans the whole head, as llama.cpp's does at a head size of 64."""
    basis = torch.eye(1 if rotated else x.shape[-1])
    while len(basis) < x.shape[-1]:
        basis = torch.kron(torch.tensor([[1, 1], [1, -1]]) / 2**0.5, basis)
    kind = gguf.GGMLQuantizationType[cache.upper()]
    decoded = gguf.dequantize(gguf.quantize((x @ basis).numpy(), kind), kind)
    return torch.from_numpy(decoded) @ basis


def mean_kls(model: Path, chunks: NDArray[np.int32], roundings: list[Rounding]) -> list[float]:
    """Scores the second half of each row of `chunks`, as llama-perplexity does."""

    def attend(
        module: Any, q: Any, k: Any, v: Any, mask: Any, rounding: Rounding | None, **_: Any
    ) -> tuple[Any, None]:
        if rounding:
            k, v = (round_trip(x, rounding.cache, rounding.rotated) for x in (k, v))
            q = round_trip(q, "q8_0", rounding.rotated) if rounding.queries else q
        out = torch.nn.functional.scaled_dot_product_attention(
            q, k, v, is_causal=True, enable_gqa=True
        )
        return out.transpose(1, 2), None

    AttentionInterface.register("rounded", attend)
    network = AutoModelForCausalLM.from_pretrained(
        model, dtype=torch.float32, attn_implementation="rounded"
    )

    def log_p(chunk: torch.Tensor, rounding: Rounding | None) -> torch.Tensor:
        with torch.no_grad():
            output = network(chunk[None], logits_to_keep=len(chunk) // 2, rounding=rounding)
        return output.logits[0, :-1].double().log_softmax(-1)

    kls = []
    for chunk in torch.from_numpy(chunks).long():
        exact = log_p(chunk, None)
        kls.append([(exact.exp() * (exact - log_p(chunk, r))).sum(-1).mean() for r in roundings])
    return [float(kl) for kl in np.mean(kls, axis=0)]
