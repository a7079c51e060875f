"""Fails if a file of the product includes one that its folder may not use.

ROOMS lists the subfolders of each top folder, from the lowest layer up. A subfolder may include
itself and those before it. No program includes another.
"""

import re
import sys
from pathlib import Path

ROOMS = {
    "common": "base fetch quantizer experiment job results reader wire",
    "engine": "quant backend cache tokenizer architectures checkpoint pass blocks model script fit"
    " probes eval",
    "server": "store scheduling verdict coordinator access rpc",
    "client": "stats output report data plan search connection web commands",
    "worker": "loop device",
    "standalone": "",
}
# Every folder may use common/, but only these may use engine/. So the coordinator and the worker's
# job loop know nothing of models.
USES_ENGINE = (
    "client/plan/",
    "client/commands/planning",
    "standalone/",
    "worker/device/",
    "worker/main",
)
# These link no gRPC, so they may not use common/wire/.
WITHOUT_GRPC = ("engine", "standalone")


def height(path: str) -> int:
    """A file directly in a top folder, such as main.cc, is above all its rooms."""
    top, room, *inside = path.split("/")
    rooms = ROOMS[top].split()
    return rooms.index(room) if inside else len(rooms)


def allowed(source: str, header: str) -> bool:
    own, other = source.split("/")[0], header.split("/")[0]
    if own == other:
        return height(header) <= height(source)
    if other == "common":
        return not (own in WITHOUT_GRPC and header.startswith("common/wire/"))
    return other == "engine" and source.startswith(USES_ENGINE)


def faults(root: Path) -> list[str]:
    found = []
    for top, rooms in ROOMS.items():
        for file in sorted((root / top).rglob("*")):
            source = file.relative_to(root).as_posix()
            if file.suffix not in (".h", ".cc", ".cu", ".cuh"):
                continue
            if file.parent.name != top and source.split("/")[1] not in rooms.split():
                return [f"{source} is in no room of scripts/includes.py"]
            for header in re.findall(r'^#include "(\S+/\S+)"', file.read_text(), re.MULTILINE):
                if not header.startswith("kvlab/") and not allowed(source, header):
                    found.append(f"{source} may not include {header}")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or None)
