#!/usr/bin/env python3
"""Runs an experiment's eviction arms on NVIDIA's kvpress, and prints their figures as TSV.

It needs `pip install kvpress==0.5.5`, which brings a transformers of its own. The scored tokens go
through in one call where a method allows that, which is kvpress at its fastest.
"""

import argparse
import sys
import time
import tomllib
from pathlib import Path
from typing import Any

import kvpress
import torch
from programs import BIN, Row, temporary_lab, wait_for
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, DynamicCache

PRESSES = {
    "streaming_llm": "StreamingLLMPress",
    "knorm": "KnormPress",
    "keydiff": "KeyDiffPress",
    "tova": "TOVAPress",
    "snapkv": "SnapKVPress",
    "pyramidkv": "PyramidKVPress",
    "expected_attention": "ExpectedAttentionPress",
}


def evicted_logits(model: Any, ids: Any, context: int, rule: dict[str, Any]) -> Any:
    press = getattr(kvpress, PRESSES[rule["method"]])(rule["ratio"])
    if rule.get("adaptive"):
        press = kvpress.AdaKVPress(press)
    cache = DynamicCache()
    with press(model):
        logits = [model(ids[:, :context], past_key_values=cache, logits_to_keep=1).logits]
    positions = torch.arange(context, ids.shape[1] - 1)
    # transformers makes one mask for all layers and heads.
    uneven = rule.get("adaptive") or rule["method"] == "pyramidkv"
    for part in positions.split(1 if uneven else len(positions)):
        logits.append(model(ids[:, part], past_key_values=cache, position_ids=part[None]).logits)
    return torch.cat(logits, 1)[0]


def run_kvpress(file: Path) -> tuple[list[Row], float]:
    """Returns the figures, and the seconds that the reference and the arms took."""
    spec = tomllib.loads(file.read_text())
    folder = file.parent / spec["model"]["source"]
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    text = (file.parent / spec["text"]["source"]).read_text()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokens = tokenizer.encode(text, add_special_tokens=False).ids
    probe = tokenizer.encode("a")
    bos = probe.ids[: probe.special_tokens_mask[0]]
    context, scored = spec["spans"]["context"], spec["spans"]["scored"]
    results = []
    start = time.perf_counter()
    for end in spec["spans"]["ends"]:
        ids = torch.tensor([bos + tokens[end - context - scored + len(bos) : end]])
        exact = (
            model(ids, use_cache=False, logits_to_keep=scored + 1).logits[0, :-1].log_softmax(-1)
        )
        for arm in spec["arm"]:
            got = evicted_logits(model, ids, context, arm["evict"]).log_softmax(-1)
            kl = (exact.exp() * (exact - got)).sum(-1).mean()
            results.append({"arm": arm["name"], "span_end": str(end), "mean_kl": f"{kl:.7g}"})
    return results, time.perf_counter() - start


def run_kvlab(file: Path) -> tuple[list[Row], float]:
    """Times kvlab from the submit to the results, with the worker already waiting."""
    with temporary_lab() as lab:
        lab.start_server()
        lab.start("worker", BIN / "kvlab-worker", "--device=cpu")
        wait_for("the worker", lambda: lab.table("workers"))
        start = time.perf_counter()
        return lab.table("run", file), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", type=Path, help="with a model folder and a text file")
    parser.add_argument("--beside", action="store_true", help="run and time kvlab too")
    options = parser.parse_args()
    with torch.no_grad():
        results, seconds = run_kvpress(options.experiment)
    if options.beside:
        ours, our_seconds = run_kvlab(options.experiment)
        kls = {(row["arm"], row["span_end"]): row["mean_kl"] for row in ours}
        for row in results:
            row["kvlab_kl"] = kls[row["arm"], row["span_end"]]
        print(f"kvpress {seconds:.1f} s, kvlab {our_seconds:.1f} s", file=sys.stderr)
    print(*results[0], sep="\t")
    for row in results:
        print(*row.values(), sep="\t")


if __name__ == "__main__":
    main()
