"""Starts the C++ programs that are bundled in this package.

Every `kvctl` command imports the package, so numpy and pandas must be imported only when used.
"""

import os
import signal
import sys
from pathlib import Path

import certifi

from kvlab._nvidia import library_variables

BIN = Path(__file__).parent / "bin"


def environment() -> dict[str, str]:
    """Returns the environment for kvlab's programs, which names this Python and its libraries."""
    # The bundled libcurl needs SSL_CERT_FILE, because by default it looks for CA certificates at
    # the path that they had on the build machine.
    defaults = {"KVLAB_PYTHON": sys.executable, "SSL_CERT_FILE": certifi.where()}
    variables = {**os.environ, **{k: v for k, v in defaults.items() if not os.environ.get(k)}}
    return variables | library_variables(variables)


def become(program: str) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores SIGPIPE, which exec would keep.
    os.execve(BIN / program, [str(BIN / program), *sys.argv[1:]], environment())


def kvctl() -> None:
    become("kvctl")


def server() -> None:
    become("kvlab-server")


def worker() -> None:
    become("kvlab-worker")
