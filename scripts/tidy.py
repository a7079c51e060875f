"""Runs clang-tidy on the translation units that contain any of the given files.

The sources of a unity build are concatenated, because some checks skip included files. A unit is
skipped if it has passed before with the same text, headers, flags and configuration. That cache
ignores the checkout's path, so it also works for a fresh clone.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DATABASE = ROOT / "build/compile_commands.json"
TIDY = "clang-tidy-16"
COMPILER = "clang++-16"


@dataclass
class Unit:
    source: Path
    folder: str
    flags: list[str]
    parts: list[Path]


def clang_flags(command: list[str], source: str) -> list[str]:
    """Returns a compiler's arguments without its files and its warning flags."""
    output = command.index("-o")
    flags = command[1:output] + command[output + 2 :]
    flags = [flag for flag in flags if flag not in ("-c", source) and not flag.startswith("-W")]
    return [*flags, "-fdelayed-template-parsing"]  # Skips the libraries' unused templates.


def gcc_header_flags() -> list[str]:
    """Returns flags that let clang use GCC's omp.h and sanitizer headers, in place of its own."""
    folder = subprocess.check_output(["g++", "-print-file-name=include"], text=True).strip()
    return [f"-idirafter{folder}", "-D__malloc__(deallocator)=__malloc__"]


def find_units(files: set[Path]) -> list[Unit]:
    """Lists the units, the largest first. A source that is compiled twice is checked once."""
    units: list[Unit] = []
    gcc_headers = gcc_header_flags()
    for entry in json.loads(DATABASE.read_bytes()):
        source, command = Path(entry["file"]).resolve(), shlex.split(entry["command"])
        parts = [source]
        if source.parent.name == "Unity":
            parts = [Path(name).resolve() for name in re.findall('"(.*)"', source.read_text())]
        if Path(command[0]).name == "nvcc" or files.isdisjoint(parts):
            continue
        files = files.difference(parts)
        text = "".join(part.read_text() for part in parts)
        if len(parts) > 1:
            source.with_name("joined.cc").write_text(text)
        flags = clang_flags(command, entry["file"])
        if "-fopenmp" in flags or "#include <sanitizer/" in text:
            flags += gcc_headers
        source = source.with_name("joined.cc") if len(parts) > 1 else parts[0]
        units.append(Unit(source, entry["directory"], flags, parts))
    return sorted(units, key=lambda unit: -unit.source.stat().st_size)


def in_own_files(unit: Unit, findings: str) -> str:
    """Rewrites locations in the concatenated file as locations in the original source files."""
    lines = [
        f"{part}:{number}"
        for part in unit.parts
        for number in range(1, part.read_text().count("\n") + 1)
    ]
    return re.sub(rf"{re.escape(str(unit.source))}:(\d+)", lambda m: lines[int(m[1]) - 1], findings)


def run(unit: Unit, *command: str | Path) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(
        command, cwd=unit.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
    )


def fingerprint(unit: Unit) -> str:
    parts = [
        # Unlike plain -E, this keeps comments and macros, which checks and NOLINT depend on.
        run(unit, COMPILER, *unit.flags, "-E", "-frewrite-includes", unit.source).stdout,
        run(unit, TIDY, "--dump-config", unit.source, "--").stdout,
        run(unit, COMPILER, "--version").stdout,
        *map(os.fsencode, unit.flags),
    ]
    return hashlib.sha256(b"\0".join(parts).replace(bytes(ROOT), b"<root>")).hexdigest()


def check(unit: Unit, cache: Path) -> tuple[str, str]:
    """The outcome (cached, passed or failed), and what clang-tidy said about a failure."""
    key = fingerprint(unit)
    if (cache / key).exists():
        return "cached", ""
    result = run(unit, TIDY, "--quiet", "--warnings-as-errors=*", unit.source, "--", *unit.flags)
    if result.returncode != 0:
        return "failed", in_own_files(unit, result.stdout.decode(errors="replace"))
    if fingerprint(unit) == key:  # Do not cache a pass if a file was edited during the check.
        (cache / key).touch()
    return "passed", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("files", type=Path, nargs="+")
    options = parser.parse_args()
    if not DATABASE.exists():
        sys.exit("lint: clang-tidy needs a build; run scripts/test first")
    options.cache.mkdir(parents=True, exist_ok=True)
    # clang-tidy's configuration includes $USER, which would make cache keys differ between users.
    os.environ["USER"] = "kvlab"

    files = {file.resolve() for file in options.files}
    units = find_units(files)
    for file in sorted(files - {part for unit in units for part in unit.parts}):
        if file.suffix == ".cc":
            print(f"not built: {os.path.relpath(file)}")
    outcomes = []
    with ThreadPoolExecutor(options.jobs) as pool:
        sources = {pool.submit(check, unit, options.cache): unit.parts[0] for unit in units}
        for done in as_completed(sources):
            outcome, findings = done.result()
            outcomes.append(outcome)
            if outcome != "cached":
                print(f"{findings}{outcome}: {os.path.relpath(sources[done])}", flush=True)
    print(", ".join(f"{outcomes.count(kind)} {kind}" for kind in ("passed", "cached", "failed")))
    return int("failed" in outcomes)


if __name__ == "__main__":
    sys.exit(main())
