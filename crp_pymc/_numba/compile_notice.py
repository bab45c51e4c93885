"""The notice that numba is compiling."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event


class _CompileNotice(event.Listener):
    shown = False

    def on_start(self, _: Any) -> None:
        if not _CompileNotice.shown:
            _CompileNotice.shown = True
            print("Compiling the sampler, which happens only the first time.", file=sys.stderr)

    def on_end(self, _: Any) -> None:
        pass


@contextmanager
def show_compile_notice(enabled: bool) -> Iterator[None]:
    """Print a notice, once in a process, if a kernel is not in numba's cache."""
    if enabled:
        with event.install_listener("numba:compile", _CompileNotice()):
            yield
    else:
        yield
