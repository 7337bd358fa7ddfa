import numba
import numpy as np
import pytest

from segue.kernels.compiling import Int64s, compiled


def total(values: Int64s) -> int:
    found = 0
    for value in values:
        found += value
    return found


def test_a_loop_compiles_where_no_folder_can_hold_the_cache(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    assert compiled(total)(np.arange(4)) == 6


def test_another_type_is_refused_and_never_compiled_during_a_call():
    loop, read_only = compiled(total), np.arange(4)
    read_only.flags.writeable = False
    assert loop(read_only) == loop(np.arange(4)) == 6
    with pytest.raises(TypeError):
        loop(np.arange(4, dtype=np.int32))
    assert len(loop.signatures) == 1
