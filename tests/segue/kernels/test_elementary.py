"""The polynomials, and the products with panels, equal NumPy's."""

import math

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from segue.kernels import elementary
from segue.kernels.panels import linear, pack_layers

WIDE = np.linspace(-80, 80, 4_001, dtype="f4")


@pytest.mark.parametrize(
    ("name", "plain", "atol"),
    [
        ("exp", np.exp, 0),
        ("tanh", np.tanh, 1e-6),
        ("gelu", np.vectorize(lambda x: x * math.erfc(-x / 2**0.5) / 2), 1e-6),
    ],
)
def test_a_polynomial_equals_its_function(name, plain, atol):
    function = numba.njit(getattr(elementary, name))
    found = [function(x) for x in WIDE]
    np.testing.assert_allclose(found, plain(WIDE.astype("f8")), rtol=1e-5, atol=atol)


def test_logs_are_taken_of_only_the_rows_asked_for():
    values = np.exp(WIDE[:4_000]).reshape(4, -1)
    found = values.copy()
    elementary.take_logs(found, 1, 3, 0.0)
    np.testing.assert_allclose(found[1:3], np.log(values[1:3]), rtol=1e-6, atol=1e-6)
    np.testing.assert_array_equal(found[[0, 3]], values[[0, 3]])


@given(st.integers(1, 9), st.integers(1, 11), st.sampled_from([1, 16, 64, 70]))
def test_a_packed_layer_equals_a_matrix_product(rows, inputs, outputs):
    """In Python. `test_isdsrec.py` has it compiled."""
    rng = np.random.default_rng(rows)
    layers = [(rng.normal(size=(size, inputs)), rng.normal(size=size)) for size in (3, outputs)]
    x, (weights, bias) = rng.normal(size=(rows, inputs)).astype("f4"), layers[1]
    found = linear(pack_layers(layers), 1, x)
    np.testing.assert_allclose(found[:, :outputs], x @ weights.T + bias, atol=1e-3)
    assert not found[:, outputs:].any()
