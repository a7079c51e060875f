#!/usr/bin/env python3
"""Compares kvlab's `exact` with real greedy generation by transformers, on seeded needles.

Each needle is a sample of its own, and is generated with an exact cache and with a quantized one.
"""

import argparse
import json
import random
from pathlib import Path
from typing import Any

import torch
from programs import temporary_lab
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

EXPERIMENT = """name = "greedy"
model.source = '{model}'
samples.source = "needles.jsonl"

[[arm]]
name = "quantized"
keys = {{ grid = "signed", bits = {bits} }}
values = {{ grid = "signed", bits = {bits} }}
"""


def signed(x: Any, bits: int) -> Any:
    half, groups = 2 ** (bits - 1), x.unflatten(-1, (-1, 32))
    step = (groups.gather(-1, groups.abs().argmax(-1, keepdim=True)) / -half).half().float()
    return ((groups / step).nan_to_num().round().clamp(-half, half - 1) * step).flatten(-2)


def quantized_cache(bits: int) -> Any:
    cache = DynamicCache()
    update = cache.update
    cache.update = lambda k, v, *rest: update(signed(k, bits), signed(v, bits), *rest)
    return cache


def needle(sentences: list[str], seed: int) -> dict[str, str]:
    draws = random.Random(seed)
    first = draws.randrange(len(sentences) - 16)
    hay = sentences[first : first + 16]
    codes = {
        room: draws.randrange(10**5, 10**6) for room in draws.sample(range(10, 99), 1 + seed % 6)
    }
    for room, code in codes.items():
        hay.insert(draws.randrange(len(hay)), f" The code of room {room} is {code}")
    room, code = next(iter(codes.items()))
    return {"prompt": " .".join(hay) + f" .\nThe code of room {room} is", "answer": f" {code}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder")
    parser.add_argument("text", type=Path, help="a WikiText file")
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--bits", type=int, default=4)
    options = parser.parse_args()
    sentences = options.text.read_text().split(" .")
    needles = [needle(sentences, seed) for seed in range(options.count)]
    with temporary_lab() as lab:
        (lab.folder / "needles.jsonl").write_text("\n".join(map(json.dumps, needles)))
        file = lab.folder / "greedy.toml"
        file.write_text(EXPERIMENT.format(model=options.model.resolve(), bits=options.bits))
        results = lab.table("run", file)

    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    for column in ("ref_exact", "exact"):
        found = agreed = 0
        for sample, row in zip(needles, results, strict=True):
            prompt = tokenizer(sample["prompt"], return_tensors="pt")
            answer = tokenizer.encode(sample["answer"], add_special_tokens=False)
            cache = quantized_cache(options.bits) if column == "exact" else DynamicCache()
            output = model.generate(
                **prompt, past_key_values=cache, do_sample=False, max_new_tokens=len(answer)
            )
            right = output[0, prompt.input_ids.shape[1] :].tolist() == answer
            found += right
            agreed += right == (float(row[column]) == 1)
        print(f"{column}: agrees in {agreed} of {len(needles)}; generation finds {found}")


if __name__ == "__main__":
    main()
