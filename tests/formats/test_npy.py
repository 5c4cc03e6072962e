"""NumPy reads what `export` writes as .npy."""

import json

import ml_dtypes
import numpy as np
import pytest

from running import contents, noise, on_chat, refusal, store, store_described

ROWS = noise("f2", 3, 2, 2, 10, 4)


def store_rows(rows):
    names = ["keys", "values"]
    store({f"layers.{2 * i}.{names[t]}": rows[i, t] for i, t in np.ndindex(rows.shape[:2])})


def assert_exports(flags, expected):
    on_chat("export", "out.npy", *flags.split())
    assert contents({"": np.load("out.npy")}) == contents({"": expected})


def test_each_choice_removes_its_axis():
    store_rows(ROWS)
    assert_exports("", ROWS)
    assert_exports("--layer 2", ROWS[1])
    assert_exports("--tensor values", ROWS[:, 1])
    assert_exports("--layer 4 --tensor keys --range 3:7", ROWS[2, 0, :, 3:7])
    assert_exports("--range 8:", ROWS[..., 8:, :])
    assert_exports("--range :99", ROWS)


def test_the_format_goes_before_the_ending():
    store_rows(ROWS)
    on_chat("export", "array", "--format", "npy")
    assert np.load("array", mmap_mode="r").offset % 64 == 0
    on_chat("export", "out.npy", "--format", "safetensors")
    assert on_chat("import", "out.npy")["position"] == 10


@pytest.mark.parametrize("dtype", ["f8", "f4", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
def test_numpys_dtypes_stay(dtype):
    rows = noise(dtype, 1, 1, 2, 3, 5)
    store_rows(rows)
    assert_exports("", rows)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_other_floats_become_f32(dtype):
    rows = np.linspace(-9, 9, 60).astype(getattr(ml_dtypes, dtype)).reshape(1, 2, 2, 3, 5)
    store_rows(rows)
    assert_exports("", rows.astype("f4"))


@pytest.mark.parametrize(("dtype", "extreme"), [("q8_0", 127), ("q4_0", -8)])
def test_quantised_rows_are_decoded(dtype, extreme):
    rows = [[extreme] + [(p + i) % 7 for i in range(31)] for p in range(3)]
    lines = [json.dumps({"key": row, "value": row}) for row in rows]
    on_chat("append", "--dtype", dtype, text="\n".join(lines))
    assert_exports("--layer 0 --tensor keys", np.array([rows], "f4"))


def test_opaque_rows_go_as_bytes():
    rows = noise("u1", 2, 3, 18)
    store_described({"layers.0.keys": rows}, 3, [{"tensors": [["keys", "ggml_20"]]}])
    assert_exports("", rows[None, None])


@pytest.mark.parametrize("shape", [(3, 700, 512), (1, 2, 600_000)])
def test_rows_that_outgrow_the_buffer(shape):
    rows = np.random.default_rng(0).random((1, 1, *shape), "f4").astype(ml_dtypes.bfloat16)
    store_rows(rows)
    assert_exports("", rows.astype("f4"))


def test_what_is_held_has_no_gap_but_a_range_must_be_whole():
    store_rows(ROWS)
    on_chat("trim", "--keep", "3", "--sinks", "2")
    assert_exports("", ROWS[..., [0, 1, 7, 8, 9], :])
    assert_exports("--range 7:9", ROWS[..., 7:9, :])
    assert "0-1" in refusal("export", "gap.npy", "--range", "1:9")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "the values of layer 0 differ in dtype or shape, so they make no one array"),
        ("--tensor keys", "layers 0 and 1 hold different positions"),
        ("--layer 9", "no layer 9"),
        ("--layer 1 --tensor values", 'that layer has no per-token tensor "values"'),
        ("--layer 2", "only recurrent state"),
        ("--layer 1 --range 5:", "below the session's end, 5"),
    ],
)
def test_what_makes_no_array_is_refused(flags, cause):
    keys = noise("f2", 1, 5, 4)
    store_described(
        {
            "layers.0.keys": keys,
            "layers.0.values": noise("f2", 1, 5, 2),
            "layers.1.keys": keys[:, 3:],
        },
        5,
        [
            {"tensors": [["keys", "f16"], ["values", "f16"]]},
            {"tensors": [["keys", "f16"]], "window": 2, "sinks": 0},
            {"states": [["conv", "f32", [2]]]},
        ],
    )
    assert cause in refusal("export", "out.npy", *flags.split())
    assert_exports("--tensor keys --range 3:", np.stack([keys[:, 3:]] * 2))


def test_choosing_needs_the_format():
    assert "need --format npy" in refusal("export", "out", "--layer", "0", status=2)
