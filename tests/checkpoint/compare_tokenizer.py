"""Compares kvlab's token ids with those of the `tokenizers` library.

usage: compare_tokenizer.py [--every-code-point] MODEL_TOOL TOKENIZER [TEXT ...]

MODEL_TOOL is build/tests/model_tool; TOKENIZER is a model folder or a tokenizer.json. Seeded random
Unicode is always compared, after the given texts. Exits with 1 if any id differs.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import unicodedata
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers

PHRASES = [
    *"It's we'RE I'Ll they'd x'\u017f 'K 1234567 3.14 \u0663\u0664 \u00b2\u00bd\u2167".split(),
    *"e\u0301 \u00e9 a\u0323\u0307 a\u0307\u0323 \u212b \u0958 \u0344 \u0f73".split(),
    *"\u1100\u1161\u11a8 \uac00\u11a7 \U00011935\U00011930 \u0d15\u0d46\u0d3e".split(),
    *"привет Ελλάδα 中文字 かな 한국어 العربية עִבְרִית हिन्दी ภาษาไทย".split(),
    *"😀 👩\u200d👩\u200d👧 👍🏽 🇫🇷 1\ufe0f\u20e3 ... !? <| <|end".split(),
    *"<|endoftext|> <|im_start|> <think> <think>> caf\u00e9! cafe\u0301!".split(),
    *" \t\n\r\v\f\0\x04\x1c\x1f\x7f\x85\xa0\xad\u1680\u180e\u2000\u200b\u2028\u202f\u3000\ufeff",
    *["\r\n", "\n\n", "   ", " the", " and"],
]
# Planes 4 to 13 are empty, and planes 15 and 16 are private.
CODE_POINTS = [*range(0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE1000), 0x10FFFF]


def random_text(seed: int, pieces: int) -> str:
    """Awkward phrases, combining marks and arbitrary characters, run together."""
    rng = random.Random(seed)
    early = [chr(code) for code in range(0x20000)]
    marks = [c for c in early if unicodedata.combining(c)]
    composed = [c for c in early if unicodedata.decomposition(c)]
    pools = [PHRASES] * 6 + [marks, composed, [chr(code) for code in CODE_POINTS]]
    return "".join(rng.choice(rng.choice(pools)) for _ in range(pieces))


def every_code_point() -> str:
    """Each character beside a letter, a digit, a space and marks, and also decomposed."""
    return "".join(
        f"a{c}\u03341{c}1 a{c}A {c}A{c} {c}!'{c}a\u0345{c}{unicodedata.normalize('NFD', c)}\n"
        for c in map(chr, CODE_POINTS)
    )


def save_with_every_pair(tokenizer: Path, copy: Path) -> None:
    """A real vocabulary seldom merges across a rare character, which would hide a wrong cut."""
    library = Tokenizer.from_file(str(tokenizer))
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    # Pairs whose second byte starts a character come first. Those bytes spell themselves.
    starts = {chr(byte) for byte in [*range(0x21, 0x7F), *range(0xC2, 0xF5)]}
    pairs = sorted(((a, b) for a in alphabet for b in alphabet), key=lambda p: p[1] not in starts)
    tokens = alphabet + [a + b for a, b in pairs]
    library.model = models.BPE({token: i for i, token in enumerate(tokens)}, pairs)
    library.save(str(copy))


def agree(tool: Path, tokenizer: Path, name: str, text: str) -> bool:
    library = Tokenizer.from_file(str(tokenizer))
    library.no_truncation()
    library.no_padding()
    expected = library.encode(text, add_special_tokens=False)
    command = [str(tool), "tokenize", str(tokenizer), "/dev/stdin"]
    output = subprocess.run(command, input=text.encode(), stdout=subprocess.PIPE, check=True).stdout
    ours, theirs = [int(word) for word in output.split()[::2]], expected.ids
    if ours == theirs:
        print(f"{name}: {len(ours)} tokens, all equal")
        return True
    at = next((i for i, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), -1)
    start = expected.offsets[at][0]
    print(f"{name}: token {at} differs, near {text[max(start - 8, 0) : start + 8]!a}")
    return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every-code-point", action="store_true")
    parser.add_argument("tool", type=Path)
    parser.add_argument("tokenizer", type=Path)
    parser.add_argument("texts", type=Path, nargs="*")
    args = parser.parse_args()
    tokenizer = args.tokenizer / "tokenizer.json" if args.tokenizer.is_dir() else args.tokenizer
    texts = {path.name: path.read_bytes().decode() for path in args.texts}
    texts["random Unicode"] = random_text(seed=1, pieces=60_000)
    results = [agree(args.tool, tokenizer, name, text) for name, text in texts.items()]
    if args.every_code_point:
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder) / "tokenizer.json"
            save_with_every_pair(tokenizer, copy)
            results.append(agree(args.tool, copy, "every code point", every_code_point()))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
