"""Prints kvlab's KL for q8_0 and q4_0 caches beside llama-perplexity's, on the same tokens.

The model is written as a GGUF in fp32, twice. llama.cpp's converter interleaves the two halves of
each key of a Llama model, which changes what shares a block; declared as Qwen2, the same weights
keep the order that transformers and kvlab use. llama.cpp's CPU attention also rounds the queries to
q8_0, so transformers is run with and without that.
"""

import argparse
import json
import re
import tomllib
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from programs import ROOT, Lab, temporary_lab
from rounded_attention import Rounding, mean_kls
from transformers import AutoModelForCausalLM

STUDY = ROOT / "bench/llama_kl.toml"
CHUNK = 512


def write_gguf(model: Path, architecture: str, file: Path) -> None:
    config = json.loads((model / "config.json").read_text())
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(file, architecture)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["attn_q"])
    writer.add_head_count_kv(heads["attn_k"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    add_tokenizer(writer, json.loads((model / "tokenizer.json").read_text())["model"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in AutoModelForCausalLM.from_pretrained(model).named_parameters():
        new_name = names.get_name(name, try_suffixes=[".weight"])
        weight = tensor.detach().float().numpy()
        kind = new_name.split(".")[-2]
        if architecture == "llama" and kind in heads:
            halves = weight.reshape(heads[kind], 2, -1, weight.shape[1])
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        writer.add_tensor(new_name, weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_tokenizer(writer: gguf.GGUFWriter, bpe: dict[str, Any]) -> None:
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(bpe["vocab"], key=bpe["vocab"].get))
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in bpe["merges"]])
    writer.add_add_bos_token(False)


def llama_cpp_kls(
    lab: Lab, program: Path, model: Path, text: Path, arms: list[str], scored_ids: list[int]
) -> tuple[dict[str, str], NDArray[np.int32]]:
    """Each arm's mean KL, and the chunks' tokens. `scored_ids` are kvlab's true tokens."""
    base = lab.folder / "base.logits"
    chunks = len(scored_ids) // (CHUNK // 2 - 1)
    command = (program, "-m", model, "-c", str(CHUNK), "-b", str(CHUNK), "-fa", "on")
    lab.run(*command, "-f", text, "--chunks", str(chunks), "--kl-divergence-base", base)
    ids = np.fromfile(base, np.int32, chunks * CHUNK, offset=20).reshape(chunks, CHUNK)
    if ids[:, CHUNK // 2 + 1 :].ravel().tolist() != scored_ids:
        raise SystemExit("llama.cpp scores other tokens than kvlab does")

    kls = {}
    for arm in arms:
        cache, _, rotated = arm.partition("-")
        output = lab.run(
            *("env", f"LLAMA_ATTN_ROT_DISABLE={0 if rotated else 1}", *command),
            *("-ctk", cache, "-ctv", cache, "--kl-divergence-base", base, "--kl-divergence"),
        )
        mean = re.search(r"Mean +KLD: +(\S+)", output)
        if not mean:
            raise SystemExit(f"llama-perplexity printed no mean KL:\n{output}")
        kls[arm] = mean[1]
    return kls, ids


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-perplexity", type=Path, required=True, metavar="PROGRAM")
    parser.add_argument("--text", type=Path, required=True, help="wiki.test.raw")
    options = parser.parse_args()
    study = tomllib.loads(STUDY.read_text())
    model = Path(snapshot_download(study["model"]["source"], allow_patterns=["*.json", "*.safe*"]))
    arms = [arm["name"] for arm in study["arm"]]
    with temporary_lab() as lab:
        lab.environment["KVLAB_IDLE_SECONDS"] = "2"
        inputs = (f"--model={model}", f"--text={options.text}")
        ours = {row["arm"]: row for row in lab.table("run", STUDY, *inputs, "--table=stats")}
        tokens = lab.table("results", "--table=tokens", f"--arms={arms[0]}")
        scored_ids = [int(token["token_id"]) for token in tokens]
        theirs = []
        for architecture in ("qwen2", "llama"):
            file = lab.folder / "model.gguf"
            write_gguf(model, architecture, file)
            kls, chunks = llama_cpp_kls(
                lab, options.llama_perplexity, file, options.text, ["f16", *arms], scored_ids
            )
            theirs.append(kls)
    roundings = [
        Rounding(arm.removesuffix("-rotated"), arm.endswith("-rotated"), queries)
        for arm in arms
        for queries in (False, True)
    ]
    peer = dict(zip(arms, np.reshape(mean_kls(model, chunks, roundings), (-1, 2)), strict=True))
    print("| Cache | kvlab | transformers | with q8_0 queries | llama.cpp | keys interleaved |")
    print("|---" * 6 + "|")
    for arm in theirs[0]:
        cells = ["", "", ""]
        if arm in ours:
            cells = [f"{kl:.6f}" for kl in (float(ours[arm]["mean_kl"]), *peer[arm])]
        print(f"| {' | '.join((arm, *cells, theirs[0][arm], theirs[1][arm]))} |")


if __name__ == "__main__":
    main()
