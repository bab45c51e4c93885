import importlib.util
import sys

import pytest
from numba.core import caching, config

from crp_pymc._numba.cache import compute_source_digest

SOURCE = """
from crp_pymc._numba.jit import inner, kernel

@inner
def double(x):
    return 2 * x

@kernel
def double_and_increment(x):
    return double(x) + 1
"""
LAZY_SOURCE = SOURCE.replace("inner", "lazy").replace("def double(x):", "def double(x) -> int:")


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """Return a function that imports the kernel anew, as another process would."""
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "example.py").write_text(SOURCE)

    def load():
        spec = importlib.util.spec_from_file_location("example", tmp_path / "example.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "example", module)
        spec.loader.exec_module(module)
        return module.double_and_increment

    return load


def count_cache_hits(kernel):
    assert kernel(3) == 7
    return kernel.stats.cache_hits.total()


def test_a_kernel_is_cached(load_kernel):
    assert [count_cache_hits(load_kernel()) for _ in range(2)] == [0, 1]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("size", [0, 100])
def test_a_truncated_cache_file_is_replaced(load_kernel, tmp_path, suffix, size):
    load_kernel()(3)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[:size])
    assert [count_cache_hits(load_kernel()) for _ in range(2)] == [0, 1]


def test_a_cached_kernel_compiles_a_lazy_function_whose_cache_is_missing(load_kernel, tmp_path):
    (tmp_path / "example.py").write_text(LAZY_SOURCE)
    assert count_cache_hits(load_kernel()) == 0
    (path,) = (path for path in tmp_path.rglob("*.nbc") if "increment" not in path.name)
    path.unlink()
    assert count_cache_hits(load_kernel()) == 1
    assert path.exists()


def test_a_cache_file_of_another_signature_is_ignored(load_kernel, tmp_path):
    kernel = load_kernel()
    kernel(3), kernel(0.5)
    integer_path, float_path = sorted(tmp_path.rglob("*.nbc"))
    integer_path.write_bytes(float_path.read_bytes())
    assert count_cache_hits(load_kernel()) == 0


def raise_permission_error(*_):
    raise PermissionError("Read-only file system")


def test_a_kernel_runs_without_a_writable_cache_directory(load_kernel, monkeypatch):
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", raise_permission_error)
    assert count_cache_hits(load_kernel()) == 0


def test_a_kernel_runs_if_saving_it_fails(load_kernel, monkeypatch):
    monkeypatch.setattr(caching.IndexDataCacheFile, "_save_data", raise_permission_error)
    assert [count_cache_hits(load_kernel()) for _ in range(2)] == [0, 0]


def test_bounds_checks_have_their_own_cache(load_kernel, monkeypatch):
    load_kernel()(3)
    monkeypatch.setattr(config, "BOUNDSCHECK", not config.BOUNDSCHECK)
    assert count_cache_hits(load_kernel()) == 0


@pytest.mark.parametrize(
    ("name", "source", "changes_digest"),
    [
        ("mcmc/moves/callee.py", SOURCE, True),
        ("posterior/callee.py", SOURCE, True),
        ("plots/unreachable.py", SOURCE, False),
        ("mcmc/interpreted.py", "x = 1", False),
    ],
)
def test_the_digest_covers_the_compiled_callees(tmp_path, name, source, changes_digest):
    path, digests = tmp_path / name, set()
    path.parent.mkdir(parents=True)
    for comment in ("# before", "# after"):
        path.write_text(source + comment)
        digests.add(compute_source_digest.__wrapped__("posterior", tmp_path))
    assert (len(digests) == 2) == changes_digest
