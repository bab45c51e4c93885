"""The `crp-pymc` command."""

import atexit
import gc
import io
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from crp_pymc._utils.warnings import ConvergenceWarning, InterruptedWarning
from crp_pymc.cli.arguments import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status.

    Parameters
    ----------
    argv : sequence of str, optional
        The arguments, by default those of the process.
    """
    arguments = build_parser().parse_args(argv)
    # Otherwise Python spends most of a second at exit on collecting the libraries' objects.
    atexit.register(gc.freeze)
    # Imports and compilation create millions of long-lived objects, which the default threshold rescans.
    gc.set_threshold(200_000)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            for category in (ConvergenceWarning, InterruptedWarning):
                warnings.simplefilter("always", category)
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8")
            # Its import inspects every loaded module for each stack frame, so it is cheapest first.
            import_module("arviz_base")
            # Imported only now, so that --help needs no heavy library.
            import_module(f"{__name__}.{arguments.command}").run_command(arguments)
    except KeyboardInterrupt:
        print_diagnostic("Interrupted.")
        return 130
    except BrokenPipeError:
        # Otherwise Python raises it again when it flushes at exit.
        sys.stdout = None
        return 141
    except OSError as error:
        print_diagnostic(
            f"crp-pymc: error: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}"
        )
        return 1
    except Exception as error:
        if arguments.traceback:
            raise
        is_user_error = isinstance(error, ValueError | MemoryError | ImportError)
        print_diagnostic(
            f"crp-pymc: error: {error if is_user_error else f'{error!r}. Pass --traceback to see where.'}"
        )
        return 1
    return 0


def _show_warning(message: object, category: type[Warning], *_: object, **__: object) -> None:
    # An interrupted sampler returns a partial result, which the command must not report.
    if issubclass(category, InterruptedWarning):
        raise KeyboardInterrupt
    print_diagnostic(f"Warning: {message}")
    if issubclass(category, ConvergenceWarning):
        print_diagnostic("At the command line, set a larger --draws, with at least 2 --chains.")


def print_diagnostic(message: str) -> None:
    """Print a message that is not part of the command's result."""
    print(message, file=sys.stderr)
