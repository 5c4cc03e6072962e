"""What dump prints and append reads, against NumPy's shortest forms."""

import json
from decimal import Decimal

import numpy as np
import pytest
from safetensors.numpy import load_file

from harness import line


def printed(store, session="s"):
    rows = json.loads(store.ok("dump", session, "--json"), parse_float=str, parse_int=str)
    return [text for row in rows["keys"] for text in row]


def samples(dtype):
    """Every f16; otherwise random bits, ordinary values, and powers of two with neighbours."""
    if dtype == np.float16:
        numbers = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    else:
        random = np.random.default_rng(7)
        limits = np.finfo(dtype)
        powers = np.ldexp(dtype(1), np.arange(limits.minexp - limits.nmant, limits.maxexp))
        numbers = np.concatenate(
            [
                np.frombuffer(random.bytes(20000 * limits.bits // 8), dtype),
                random.normal(size=20000).astype(dtype),
                random.normal(size=2000).round(3).astype(dtype),
                powers,
                np.nextafter(powers, dtype(0)),
                np.nextafter(powers, dtype(np.inf)),
                np.array([limits.max, -0.0, np.inf, -np.inf], dtype),
            ]
        )
    return numbers[~np.isnan(numbers)]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_print_shortest_and_read_back_bit_for_bit(store, cache_file, tmp_path, dtype):
    numbers = samples(dtype)
    store.ok("import", "s", cache_file({"layers.0.keys": numbers.reshape(1, 1, -1)}))
    texts = printed(store)
    shortest = [np.format_float_scientific(number) for number in numbers]
    assert [(a, b) for a, b in zip(texts, shortest, strict=True) if Decimal(a) != Decimal(b)] == []

    row = store.ok("dump", "s", "--json").split("[[")[1].split("]]")[0]
    store.ok("append", "s", stdin=f'{{"key": [{row}]}}')
    store.ok("export", "s", tmp_path / "out")
    assert load_file(tmp_path / "out")["layers.0.keys"][0, 1].tobytes() == numbers.tobytes()


@pytest.mark.parametrize(
    ("dtype", "given", "expected"),
    [
        ("f64", "1.0 0.1 1500 0.0001 0.00001 1e15", "1 0.1 1500 0.0001 1e-5 1000000000000000"),
        ("f64", "100000000000000000000 -1.25e-7 -0 -0.0 0", "1e20 -1.25e-7 -0.0 -0.0 0"),
        ("f32", "0.1 16777217 3.14159265358979", "0.1 16777216 3.1415927"),
        ("f32", "7.038530691851209e-26 7.038531308148791e-26", "7.0385307e-26 7.0385313e-26"),
        ("f16", "0.1 65504 1e-8", "0.1 65500 0"),
        ("bf16", "0.1 3.14159 1e38", "0.1 3.14 1e38"),
        ("f8_e4m3", "0.1 448 -1.75", "0.1 450 -1.8"),
        ("f8_e5m2", "0.1 57344", "0.09 60000"),
        ("i8", "-128 127 2.0", "-128 127 2"),
        ("u32", "4294967295 1000000", "4294967295 1000000"),
        ("i64", f"{-(2**63)} {2**63 - 1} 1e3", f"{-(2**63)} {2**63 - 1} 1000"),
        ("u64", f'{2**53 + 1} "{2**64 - 1}"', f"{2**53 + 1} {2**64 - 1}"),
    ],
)
def test_numbers_are_spelled_for_their_dtype(store, dtype, given, expected):
    row = given.replace(" ", ",")
    store.ok("append", "s", "--dtype", dtype, stdin=f'{{"key": [{row}], "value": [{row}]}}')
    assert printed(store) == expected.split()


def test_pythons_words_for_what_json_lacks_are_read(store):
    numbers = [float("nan"), float("inf"), -float("inf"), 1.5] + [float("nan")] * 50
    store.ok("append", "s", stdin=line(numbers).replace(" ", ""))
    assert store.json("dump", "s")["values"] == [["nan", "inf", "-inf", 1.5] + ["nan"] * 50]
    assert "cannot hold" in store.refused("append", "i", "--dtype", "i32", stdin=line(numbers))


def test_what_json_lacks_is_a_string(store):
    store.ok("append", "s", "--dtype", "bf16", stdin=line(["nan", "inf", "-inf"]))
    assert store.json("dump", "s")["keys"] == [["nan", "inf", "-inf"]]
    assert store.ok("dump", "s", "--csv", "--tensor", "keys").endswith("\n0,nan,inf,-1e999\n")


@pytest.mark.parametrize(("dtype", "largest"), [("q8_0", 127), ("q4_0", -8)])
def test_quantised_rows_are_decoded(store, dtype, largest):
    group = [largest, *range(-7, 8), *[0] * 16]
    row = group + [number / 4 for number in group]
    store.ok("append", "s", "--dtype", dtype, stdin=line(row))
    assert store.json("dump", "s")["keys"] == [row]


def test_opaque_rows_are_hexadecimal(store):
    store.ok("append", "s", "--dtype", "ggml_20", stdin=line("00ff1A", "abcdef"))
    rows = store.json("dump", "s")
    assert (rows["keys"], rows["values"]) == (["00ff1a"], ["abcdef"])
    assert store.ok("dump", "s", "--csv") == "position,keys,values\n0,00ff1a,abcdef\n"
