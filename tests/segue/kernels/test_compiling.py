import importlib
import sys

import numba
import numpy as np
import pytest

from segue.kernels import compiling
from segue.kernels.compiling import Int64s, compiled


def total(values: Int64s) -> int:
    found = 0
    for value in values:
        found += value
    return found


def test_a_loop_compiles_where_no_folder_can_hold_the_cache(monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "ZipCacheLocator")
    assert compiled(total)(np.arange(4)) == 6


def test_another_type_is_refused_and_never_compiled_during_a_call():
    loop, read_only = compiled(total), np.arange(4)
    read_only.flags.writeable = False
    assert loop(read_only) == loop(np.arange(4)) == 6
    with pytest.raises(TypeError):
        loop(np.arange(4, dtype=np.int32))
    assert len(loop.signatures) == 1


CALLEE = """
from segue.kernels.compiling import compilable

@compilable
def step(value):
    return value + {}
"""
CALLER = """
from segue.kernels.compiling import compiled
from {} import step

@compiled
def loop(value: int) -> int:
    return 10 * step(value)
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Imports a loop that calls another file's function, as a new process would."""
    (tmp_path / "callee.py").write_text(CALLEE.format(1))
    (tmp_path / "between.py").write_text("from callee import step\n")
    (tmp_path / "caller.py").write_text(CALLER.format("between"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def imported():
        compiling._digest.cache_clear()
        loop = importlib.import_module("caller").loop
        for name in ("caller", "between", "callee"):
            del sys.modules[name]
        return loop

    return imported


def test_a_loop_is_compiled_again_only_once_its_callee_changes(start, tmp_path):
    assert start()(1) == 20
    (tmp_path / "unrelated.py").write_text("")
    assert start().stats.cache_hits
    (tmp_path / "callee.py").write_text(CALLEE.format(100))
    assert start()(1) == 1_010


def test_a_read_only_install_is_read_and_another_cpu_caches_elsewhere(start, tmp_path, monkeypatch):
    def refuse(locator):  # Permissions would not stop root.
        raise PermissionError

    start()
    monkeypatch.setattr(numba.core.caching.InTreeCacheLocator, "ensure_cache_path", refuse)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert start().stats.cache_hits
    assert not (tmp_path / "home").exists()
    monkeypatch.setattr(numba.config, "CPU_NAME", "another")
    assert not start().stats.cache_hits
    assert start().stats.cache_path.startswith(str(tmp_path / "home"))
    assert start().stats.cache_hits


@pytest.mark.parametrize("kept", [0, 0.5], ids=["empty", "cut short"])
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_is_replaced(start, tmp_path, suffix, kept):
    start()
    [path] = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert start()(1) == 20
    assert start().stats.cache_hits
