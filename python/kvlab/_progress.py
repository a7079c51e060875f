"""A progress bar. It is HTML in a notebook, one line on a terminal, and hidden anywhere else."""

import html
import shutil
import sys
from typing import Any

ERASE_LINE = "\r\x1b[K"


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class ProgressBar:
    def __init__(self) -> None:
        self._display: Any = None
        self._on_terminal = False

    def show(self, fraction: float, text: str) -> None:
        line = f"{fraction:4.0%} {text}"
        if in_notebook():
            from IPython.display import display

            markup = f'<progress value="{fraction}"></progress> <code>{html.escape(line)}</code>'
            contents = {"text/html": markup, "text/plain": line}
            if self._display is None:
                self._display = display(contents, raw=True, display_id=True)
            else:
                self._display.update(contents, raw=True)
        elif sys.stderr.isatty():
            width = shutil.get_terminal_size().columns - 1
            print(ERASE_LINE + line[:width], end="", file=sys.stderr, flush=True)
            self._on_terminal = True

    def say(self, line: str) -> None:
        print(ERASE_LINE * self._on_terminal + line, file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._display is not None:
            self._display.update({"text/html": "", "text/plain": ""}, raw=True)
        if self._on_terminal:
            print(ERASE_LINE, end="", file=sys.stderr, flush=True)
