"""Finds the cuBLAS and cuDNN that this Python environment has, such as those of its PyTorch."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path

CUDNN = "libcudnn.so.9"
OLDEST_CUDNN = (9, 15)  # This must match the minimum in engine/backend/cuda/cudnn_api.h.


def has_usable_cudnn(folder: Path) -> bool:
    header = folder.parent / "include/cudnn_version.h"
    if not (header.is_file() and (folder / CUDNN).is_file()):
        return False
    numbers = re.findall(rb"#define CUDNN_(?:MAJOR|MINOR) +(\d+)", header.read_bytes())
    return tuple(map(int, numbers)) >= OLDEST_CUDNN


def library_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment variables to set so that the worker finds cuBLAS and cuDNN."""
    # NVIDIA's wheels may be in several folders of sys.path, and `import nvidia` may show just one.
    wheels = [f for root in sys.path for f in sorted(Path(root).absolute().glob("nvidia/*/lib"))]
    conda = Path(sys.prefix)
    usable = (str(f / CUDNN) for f in [*wheels, conda / "lib"] if has_usable_cudnn(f))
    cudnn = variables.get("KVLAB_CUDNN") or next(usable, "")
    # cuDNN looks for its sub-libraries on LD_LIBRARY_PATH first. So the chosen cuDNN's folder goes
    # first, and other wheels' cuDNN folders are left off, so that versions are never mixed.
    folders = [Path(cudnn).absolute().parent] if Path(cudnn).match("nvidia/*/lib/*") else []
    folders += [folder for folder in wheels if not (folder / CUDNN).exists()]
    folders += conda.glob("targets/*/lib")
    path = ":".join(filter(None, [*map(str, folders), variables.get("LD_LIBRARY_PATH")]))
    return {k: v for k, v in {"KVLAB_CUDNN": cudnn, "LD_LIBRARY_PATH": path}.items() if v}
