import ml_dtypes
import numpy as np
import pytest

import kvkeep

KEYS = np.random.default_rng(1).normal(size=(2, 5, 32)).astype(np.float32)


@pytest.fixture
def session(store):
    made = store.session("s")
    made.extend({3: {"keys": KEYS, "values": 1e5 * KEYS}})
    return made


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
def test_rows_are_read_as_numpy_rounds_them(session, dtype):
    name = kvkeep.dtype_of(np.dtype(dtype))
    with np.errstate(over="ignore"):
        expected = (1e5 * KEYS).astype(dtype)
    assert session.read("numpy", dtype=name)[3]["values"].tobytes() == expected.tobytes()
    assert session.read(dtype=name)[3]["values"] == expected.astype(float).tolist()
    transposed = np.zeros((2, 32, 5), dtype).transpose(0, 2, 1)
    with session.frozen() as frozen:
        frozen.read_into([None, transposed], dtype=name)
    assert transposed.tobytes() == expected.tobytes()


def test_array_must_have_the_dtype_that_is_asked_for(session):
    with session.frozen() as frozen, pytest.raises(kvkeep.WrongLayoutError, match="f64"):
        frozen.read_into([np.zeros_like(KEYS), None], dtype="f64")
    with pytest.raises(kvkeep.InvalidError, match="bf16"):
        session.read(dtype="q8_0")


def test_conversion_reports_its_error_and_its_size(store, session):
    planned = session.convert("t", "q8_0", tensor="keys", dry_run=True)
    assert "t" not in store
    assert session.convert("t", "q8_0", tensor="keys") == planned
    decoded = store["t"].read("numpy", dtype="f64")[3]["keys"]
    assert [loss[:3] for loss in planned.errors] == [(3, "keys", np.abs(decoded - KEYS).max())]
    info = store["t"].info()
    assert (info.bytes, info.inexact_from) == (planned.bytes_after, 0)
    with pytest.raises(kvkeep.InvalidError, match="layer 3, values"):
        session.convert("u", "f16")
