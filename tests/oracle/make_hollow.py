"""Writes a model of zeros in a sparse file, with the tensors that a published config.json implies.

usage: make_hollow.py CONFIG.json FOLDER
It shows that a model of that size and layout loads and runs. Its figures mean nothing.
"""

import json
import math
import shutil
import struct
import sys
from pathlib import Path

import torch
from make_families import DATA, published_layout

TYPES = {torch.bfloat16: "BF16", torch.float8_e4m3fn: "F8_E4M3", torch.uint8: "U8"}


def write(config, folder):
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(config, folder / "config.json")
    shutil.copyfile(DATA / "llama/model/tokenizer.json", folder / "tokenizer.json")
    entries, end = {}, 0
    for name, shape, dtype in published_layout(json.loads(config.read_text())):
        start, end = end, end + math.prod(shape) * dtype.itemsize
        entries[name] = {"dtype": TYPES[dtype], "shape": shape, "data_offsets": [start, end]}
    header = json.dumps(entries).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.truncate(file.tell() + end)


if __name__ == "__main__":
    write(*map(Path, sys.argv[1:]))
