"""Starts the programs that lie in this package.

Each `kvctl` command imports the whole package, so it imports numpy and pandas only on use.
"""

import os
import signal
import sys
from pathlib import Path

import certifi

from kvlab._nvidia import library_variables

BIN = Path(__file__).parent / "bin"


def environment() -> dict[str, str]:
    """Returns this process's environment, with the settings that this Python supplies."""
    # The bundled libcurl knows only where the machine that built it kept its certificates.
    defaults = {"KVLAB_PYTHON": sys.executable, "SSL_CERT_FILE": certifi.where()}
    variables = {**os.environ, **{k: v for k, v in defaults.items() if not os.environ.get(k)}}
    return variables | library_variables(variables)


def become(program: str) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited.
    os.execve(BIN / program, [str(BIN / program), *sys.argv[1:]], environment())


def kvctl() -> None:
    become("kvctl")


def server() -> None:
    become("kvlab-server")


def worker() -> None:
    become("kvlab-worker")
