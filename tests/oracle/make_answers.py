"""Writes tests/data/answers/samples.jsonl, and the figures of that folder's experiments.

usage: make_answers.py PYTHON_WITH_KVPRESS
"""

import json
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
FOLDER = HERE.parent / "data/answers"
MODELS = {
    "kvpress": ("llama/model", "qwen2/model", "qwen3/model"),
    "mixed": (
        "golden/tiny-qwen35",
        "families/gemma3",
        "families/gemma4-shared",
        "families/gpt-oss",
        "families/qwen35-moe",
    ),
    "rolling": ("smollm/model", "golden/tiny-qwen35", "families/gemma3"),
    "samples": (
        "golden/tiny-qwen35",
        "llama/model",
        "families/gemma4-shared",
        "families/phi3",
        "families/qwen35-moe",
    ),
}


def samples():
    """Passages that go on with a common word, which the tiny model often gets right."""
    words = (FOLDER / "../golden/tiny-qwen35/text.txt").read_text().split()
    stops = [
        i for i in range(200, len(words)) if words[i - 1] in ("of", "in") and words[i] == "the"
    ]

    def passage(first, end):
        return "".join(" " + word for word in words[first:end])

    for number, stop in enumerate(stops[:36:3]):
        prompt = passage(stop - 5 - 12 * number, stop)
        if number % 3 == 0:
            yield {"id": number, "prompt": prompt, "answer": passage(stop, stop + 1 + number % 2)}
        elif number % 3 == 1:
            yield {
                "input": prompt[:-3],
                "answer_prefix": prompt[-3:],
                "outputs": [", ".join(words[stop : stop + 1 + number // 10])],
            }
        else:
            parts = [{"text": prompt}]
            for first in (stop, stop + 4, stop + 8):
                parts += [
                    {"text": passage(first, first + 1), "scored": True},
                    {"text": passage(first + 1, first + 4)},
                ]
            yield {"parts": parts[:-1]}


def main(python_with_kvpress):
    (FOLDER / "samples.jsonl").write_text("".join(json.dumps(s) + "\n" for s in samples()))
    run = FOLDER / "run.toml"
    for name, models in MODELS.items():
        command = [sys.executable, HERE / ("rolling.py" if name == "rolling" else "evaluate.py")]
        if name == "kvpress":
            command = [python_with_kvpress, HERE.parents[1] / "bench/kvpress_peer.py"]
        for model in models:
            text = (FOLDER / f"{name}.toml").read_text()
            run.write_text(re.sub('source = ".*"', f'source = "../{model}"', text, count=1))
            with (FOLDER / f"{name}.{model.replace('/', '.')}.tsv").open("w") as file:
                subprocess.run([*command, run], stdout=file, check=True)
    run.unlink()


if __name__ == "__main__":
    main(*sys.argv[1:])
