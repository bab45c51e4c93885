"""numba's disk cache, made to follow a kernel's callees and to survive file errors."""

import hashlib
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import config
from numba.core.caching import FunctionCache, NullCache
from numba.core.runtime import rtsys
from numba.core.sigutils import normalize_signature

_COMPILED_SOURCE = re.compile(rb"^from crp_pymc\._numba\b|^from numba", re.MULTILINE)
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A kernel reaches these through the methods of its arguments, whether or not its module imports them.
_SHARED_PACKAGES = ("_numba", "likelihoods", "mcmc", "partitions")


@cache
def compute_source_digest(subpackage: str, root: Path = _PACKAGE_DIRECTORY) -> str:
    """Hash the compiled sources that a kernel in `subpackage` can call."""
    paths = {path for name in (*_SHARED_PACKAGES, subpackage) for path in (root / name).rglob("*.py")}
    sources = (path.read_bytes() for path in sorted(paths))
    return hashlib.sha256(b"".join(filter(_COMPILED_SOURCE.search, sources))).hexdigest()[:10]


class _FaultTolerantCache(FunctionCache):
    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            # numba's method first imports every implementation that compiling needs, which takes a second.
            rtsys.initialize(target_context)
            compiled = self._load_overload(signature, target_context)
            # Processes that save at the same time can give two signatures one file.
            return (
                compiled
                if compiled and compiled.signature.args == normalize_signature(signature)[0]
                else None
            )
        except Exception:
            # Unpickling a damaged file can raise anything. Saving reads the index too, so reset it.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, data)


def create_cache(function: Any) -> Any:
    """Return the cache of a kernel, which stores nothing if no cache directory is writable."""
    # numba checks only a function's own file, and ignores whether bounds are checked.
    subpackage = function.__module__.removeprefix("crp_pymc.").split(".")[0]
    function.__qualname__ += f"_{compute_source_digest(subpackage)}{'_checked' if config.BOUNDSCHECK else ''}"
    try:
        return _FaultTolerantCache(function)
    except RuntimeError:
        return NullCache()
