"""Collects the licence of every package whose code is in the wheel.

The headers and static libraries in use are found from the build's own records, so a new dependency
needs no entry here. Each package gets a folder of licence texts, and a row in index.tsv. The script
fails if it finds no licence for a file.
"""

import argparse
import csv
import functools
import json
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

INSTALLED_TEXT = re.compile(r"share/licenses/|share/doc/.*/(COPYING|LICEN[CS]E)[^/]*$")
COMMON_TEXT = re.compile(r"/usr/share/common-licenses/[\w.-]*\w")
# A file that several architectures share has a line like "libc6-dev:amd64, libc6-dev:i386: /path".
DPKG_OWNER = re.compile(r"^([^\s:,]+)\S*(?:, \S+)*: (/.*)", re.MULTILINE)
# conda-forge's GCC and kernel-header packages lack these licence texts, so each is taken from the
# (package, file) given here.
BORROWED_TEXTS = {
    "GPL-2.0-or-later": ("ld_impl_linux-64", "COPYING"),
    "GPL-3.0-only": ("ld_impl_linux-64", "COPYING3"),
    "GCC-exception-3.1": ("libgcc", "RUNTIME.LIBRARY.EXCEPTION"),
}
# Where the CUDA toolkit's licence is, if it came from NVIDIA's installer or from NVIDIA's wheels.
TOOLKIT_TEXTS = ("EULA.txt", "*/nvidia_cuda_runtime-*/licenses/*")

Texts = dict[str, bytes]  # Maps the name of a licence file to its contents.


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    origin: str  # "conda-forge", "Debian" or "NVIDIA".
    root: Path  # The root folder of the conda environment, the system or the CUDA toolkit.


def files_of_build(build: Path, ninja: str) -> set[Path]:
    """The headers that the compilers read, and the archives that the linker took code from."""
    listing = subprocess.check_output([ninja, "-C", build, "-t", "deps"], text=True)
    # Read only the entries of object files. From CMake 3.27 on, programs have entries too.
    entries = re.findall(r"\.o: #deps.*\n((?: .+\n)*)", listing)
    headers = {line.strip() for entry in entries for line in entry.splitlines()}
    maps = "".join(file.read_text() for file in build.glob("*.map"))
    archives = set(re.findall(r"^(\S.*?\.a)\(", maps, re.MULTILINE))
    if not headers or not archives:
        sys.exit(f"licences: {build} does not record its headers and static libraries")
    return {(build / name).resolve() for name in headers | archives}


@functools.cache
def conda_records(prefix: Path) -> dict[str, Any]:
    records = (json.loads(file.read_bytes()) for file in prefix.glob("conda-meta/*.json"))
    return {record["name"]: record for record in records}


def conda_owners(files: set[Path]) -> dict[Path, Package]:
    folders = {folder for file in files for folder in file.parents}
    return {
        prefix / file: Package(name, record["version"], "conda-forge", prefix)
        for prefix in folders
        for name, record in conda_records(prefix).items()
        for file in record["files"]
    }


def conda_texts(prefix: Path, name: str) -> Texts:
    record = conda_records(prefix)[name]
    # Most licence files are only in conda's package cache, and not in the environment.
    cached = Path(record["link"]["source"], "info/licenses")
    files = [*cached.rglob("*"), *(prefix / f for f in record["files"] if INSTALLED_TEXT.search(f))]
    texts: Texts = {}
    for file in sorted(filter(Path.is_file, files)):
        text = file.read_bytes()
        if text not in texts.values():
            texts[f"{len(texts)}-{file.name}" if file.name in texts else file.name] = text
    if record.get("license") == "blessing":  # SQLite's licence is at the top of sqlite3.h.
        texts["NOTICE"] = (prefix / "include/sqlite3.h").read_bytes().partition(b"*****")[0]
    return texts


def borrowed_texts(prefix: Path, name: str) -> Texts:
    terms = conda_records(prefix)[name].get("license", "").split()
    wanted = {term: BORROWED_TEXTS[term] for term in terms if term in BORROWED_TEXTS}
    return {term: conda_texts(prefix, lender)[file] for term, (lender, file) in wanted.items()}


def dpkg_query(*arguments: str) -> str:
    return subprocess.run(["dpkg-query", *arguments], capture_output=True, text=True).stdout


def debian_owners(files: set[Path]) -> dict[Path, Package]:
    if not files or not shutil.which("dpkg-query"):
        return {}
    # dpkg records some files of /usr/lib under /lib, so search for both paths.
    names = {name: file for file in files for name in (str(file), str(file).removeprefix("/usr"))}
    found = DPKG_OWNER.findall(dpkg_query("--search", *names))
    listing = dpkg_query("--show", "--showformat=${Package} ${Version}\n")
    versions = dict(re.findall(r"(\S+) (\S+)\n", listing))
    return {names[path]: Package(name, versions[name], "Debian", Path("/")) for name, path in found}


def debian_texts(name: str) -> Texts:
    notice = Path("/usr/share/doc", name, "copyright")
    if not notice.is_file():
        return {}
    files = [notice, *map(Path, COMMON_TEXT.findall(notice.read_text(errors="replace")))]
    return {file.name: file.read_bytes() for file in files if file.is_file()}


def owners_of(files: set[Path], toolkit: Path | None) -> dict[Path, Package]:
    owners = conda_owners(files)
    owners |= debian_owners(files - owners.keys())
    for file in files - owners.keys():
        if toolkit and file.is_relative_to(toolkit):
            owners[file] = Package("cuda-toolkit", "", "NVIDIA", toolkit)
    return owners


def texts_of(package: Package) -> Texts:
    if package.origin == "conda-forge":
        return conda_texts(package.root, package.name) | borrowed_texts(package.root, package.name)
    if package.origin == "Debian":
        return debian_texts(package.name)
    files = [file for pattern in TOOLKIT_TEXTS for file in package.root.glob(pattern)]
    return {file.name: file.read_bytes() for file in files}


def collect(files: dict[Path, str], toolkit: Path | None, out: Path) -> None:
    """Writes the licences of `files` to `out`. `files` maps each path to its name in index.tsv."""
    owners = owners_of(set(files), toolkit)
    if strays := sorted(files.keys() - owners.keys()):
        sys.exit(f"licences: no licence text for {strays[0]}, which no conda or Debian package has")
    supplies: dict[Package, set[str]] = defaultdict(set)
    for file, name in files.items():
        supplies[owners[file]].add(name)
    rows = [("package", "version", "origin", "supplies")]
    for package in sorted(supplies, key=lambda package: package.name):
        names = " ".join(sorted(supplies[package]))
        texts = {name: text for name, text in texts_of(package).items() if text.strip()}
        if not texts:
            sys.exit(f"licences: no licence text for {names} of the package {package.name}")
        (out / package.name).mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            (out / package.name / name).write_bytes(text)
        rows.append((package.name, package.version, package.origin, names))
    with (out / "index.tsv").open("w") as index:
        csv.writer(index, delimiter="\t", lineterminator="\n").writerows(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder to fill")
    parser.add_argument("libraries", type=Path, nargs="+", help="the bundled ones, at their source")
    parser.add_argument("--build", type=Path, help="a Ninja build, with the linker's *.map files")
    parser.add_argument("--ninja", default="ninja")
    parser.add_argument("--toolkit", type=Path, help="the root of the build's CUDA toolkit")
    flags = parser.parse_args()
    files = {library.resolve(): library.name for library in flags.libraries}
    if flags.build:
        ours = (Path(__file__).resolve().parents[1], flags.build.resolve())
        # Files in the checkout are our own, unless a conda environment lies there.
        used = files_of_build(flags.build, flags.ninja)
        supplied = conda_owners(used)
        for file in used:
            if file in supplied or not any(map(file.is_relative_to, ours)):
                files[file] = file.name if file.suffix == ".a" else "headers"
    collect(files, flags.toolkit and flags.toolkit.resolve(), flags.out)


if __name__ == "__main__":
    main()
