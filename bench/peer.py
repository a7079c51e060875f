"""The arms of replica.toml as the studies ran them, on transformers at its fastest.

Attention is one-shot and fused; float32 on a CPU, bfloat16 on a GPU. Prints a TSV row for each
pass. Its seconds leave out starting Python, loading the model and tokenizing.
"""

import argparse
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tokenizers import Tokenizer
from transformers import AttentionInterface, AutoModelForCausalLM
from transformers.integrations.sdpa_attention import sdpa_attention_forward


class SignedGrid(NamedTuple):
    bits: int
    group: int
    rotated: bool


class Arm(NamedTuple):
    keys: SignedGrid | None
    values: SignedGrid | None


PLAIN4 = SignedGrid(4, 32, rotated=False)
ROT4, ROT3, ROT2 = (SignedGrid(bits, 128, rotated=True) for bits in (4, 3, 2))
ARMS = {
    "reference": Arm(None, None),
    "plain4": Arm(PLAIN4, PLAIN4),
    "keys-only": Arm(ROT4, None),
    "v3": Arm(ROT4, ROT3),
    "v2": Arm(ROT4, ROT2),
}


def hadamard(x: torch.Tensor) -> torch.Tensor:
    h, width = torch.ones(1, 1), x.shape[-1] & -x.shape[-1]
    while len(h) < width:
        h = torch.cat([torch.cat([h, h], 1), torch.cat([h, -h], 1)])
    return (x.unflatten(-1, (-1, width)) @ (h / width**0.5).to(x)).flatten(-2)


def round_trip(x: torch.Tensor, grid: SignedGrid | None) -> torch.Tensor:
    if grid is None:
        return x
    half = 2 ** (grid.bits - 1)
    z = hadamard(x.float()) if grid.rotated else x.float()
    z = z.unflatten(-1, (-1, min(grid.group, x.shape[-1])))
    step = (z.gather(-1, z.abs().argmax(-1, keepdim=True)) / -half).half().float()
    z = ((z / step).nan_to_num().round().clamp(-half, half - 1) * step).flatten(-2)
    return (hadamard(z) if grid.rotated else z).to(x.dtype)


def use_arm(arm: Arm) -> None:
    def attend(
        module: torch.nn.Module,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        _mask: torch.Tensor | None,
        **options: Any,
    ) -> Any:
        key, value = round_trip(key, arm.keys), round_trip(value, arm.values)
        return sdpa_attention_forward(module, query, key, value, None, **options)

    AttentionInterface.register("peer", attend)


def run_arms(folder: Path, text: Path, context: int, scored: int, end: int) -> None:
    on_gpu = torch.cuda.is_available()
    device, dtype = ("cuda", torch.bfloat16) if on_gpu else ("cpu", torch.float32)
    use_arm(ARMS["reference"])
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, attn_implementation="peer")
    model.to(device)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokens = tokenizer.encode(text.read_text("utf-8-sig"), add_special_tokens=False).ids
    if not context + scored <= end <= len(tokens):
        raise SystemExit(f"no span of {context + scored} ends at {end} of {len(tokens)} tokens")
    ids = torch.tensor([tokens[end - context - scored : end - 1]], device=device)
    true_ids = torch.tensor(tokens[end - scored : end], device=device)[:, None]

    print("arm\tmean_kl\tppl\tseconds")
    reference = None
    for name, arm in ARMS.items():
        use_arm(arm)
        start = time.perf_counter()
        got = model(ids, use_cache=False, logits_to_keep=scored).logits[0].float().log_softmax(-1)
        reference = got if reference is None else reference
        kl = (reference.exp() * (reference - got)).sum(-1).mean().item()
        ppl = (-got.gather(-1, true_ids).double().mean()).exp().item()
        print(f"{name}\t{kl:.7g}\t{ppl:.9g}\t{time.perf_counter() - start:.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--text", type=Path, required=True, metavar="FILE")
    parser.add_argument("--context", type=int, default=8192)
    parser.add_argument("--scored", type=int, default=512)
    parser.add_argument("--end", type=int, default=9000)
    options = parser.parse_args()
    with torch.inference_mode():
        run_arms(options.model, options.text, options.context, options.scored, options.end)
