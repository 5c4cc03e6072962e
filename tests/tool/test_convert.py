import json

import ml_dtypes
import numpy as np
import pytest
from gguf import GGMLQuantizationType, quants

from caches import get, keys, noise, put, put_opaque, real
from varied import hybrid_file


def expected(numbers, dtype):
    """What is stored, and the numbers that it stands for."""
    if dtype.startswith("q"):
        kind = GGMLQuantizationType[dtype.upper()]
        rows = quants.quantize(numbers, kind)
        return rows, quants.dequantize(rows, kind)
    rows = numbers.astype(np.float16 if dtype == "f16" else ml_dtypes.bfloat16)
    return rows, rows


@pytest.mark.parametrize("dtype", ["f16", "bf16", "q8_0", "q4_0"])
def test_bytes_and_errors_are_those_of_numpy_and_gguf(store, dtype):
    tensors = {k: x if k == "tokens" else x.astype(np.float32) * 1.1 for k, x in real().items()}
    put(store, "s", tensors)
    result = store.json("convert", "s", "t", "--dtype", dtype)
    made = get(store, "t")
    assert len(result["errors"]) == 60
    for found in result["errors"]:
        name = f"layers.{found['layer']}.{found['tensor']}"
        rows, numbers = expected(tensors[name], dtype)
        assert made[name].tobytes() == rows.tobytes()
        error = numbers.astype(float) - tensors[name]
        rms, size = np.sqrt(np.mean(error**2)), np.sqrt(np.mean(tensors[name].astype(float) ** 2))
        assert found["max_error"] == np.abs(error).max()
        assert [found["rms_error"], found["relative_error"]] == pytest.approx([rms, rms / size])
    sizes = [entry["bytes"] for entry in store.json("ls")]
    assert [result["bytes_before"], result["bytes_after"]] == sizes
    store.ok("diff", "s", "t", "--tolerance", result["max_error"])


def test_all_else_is_kept_but_the_copy_is_inexact(store):
    put(store, "s", *hybrid_file({"title": "x"}))
    store.ok("checkpoint", "s", "--label", "end")
    assert r"t\x1b" in store.ok("convert", "s", "t\x1b", "--dtype", "f16")
    before, after = store.json("show", "s"), store.json("show", "t\x1b")
    for key in ("model", "model_fields", "model_notes", "spans", "metadata", "checkpoints", "kept"):
        assert after[key] == before[key]
    assert (before["inexact_from"], after["inexact_from"]) == (None, 0)
    assert [tensor["dtype"] for tensor in after["layers"][2]["tensors"]] == ["f16", "f32", "f32"]
    store.ok("diff", "s", "t\x1b")
    store.ok("verify")


def test_one_tensor_can_be_chosen_and_a_dry_run_changes_nothing(store):
    put(store, "s", noise())
    store.ok("trim", "s", "--keep", 4, "--sinks", 1)
    words = ["convert", "s", "t", "--dtype", "q8_0", "--tensor", "values"]
    before = store.data()
    planned = store.json(*words, "--dry-run")
    assert store.data() == before
    assert store.json(*words) == planned | {"dry_run": False}
    layer = store.json("show", "t")["layers"][0]
    assert [tensor["dtype"] for tensor in layer["tensors"]] == ["f32", "q8_0"]
    assert layer["held"] == [[0, 1], [5, 9]]


def test_nan_and_infinity_stay_and_are_no_error(store):
    put(store, "s", keys([np.nan, -np.inf, 1]))
    assert store.json("convert", "s", "t", "--dtype", "f16")["max_error"] == 0
    assert store.json("dump", "t")["keys"] == [["nan"], ["-inf"], [1]]


@pytest.mark.parametrize(("dtype", "number"), [("f16", 7e4), ("q8_0", np.nan), ("q4_0", 1e9)])
def test_number_that_does_not_fit_is_refused_by_place(store, dtype, number):
    tensors = noise()
    tensors["layers.3.values"][1, 7, 5] = number
    put(store, "s", tensors)
    message = store.refused("convert", "s", "t", "--dtype", dtype)
    assert f"position 7, layer 3, values, head 1: {dtype} cannot hold" in message


def test_other_refusals_name_their_cause(store):
    put(store, "s", noise((2, 3, 48)))
    put_opaque(store, "opaque", "00")
    tensors, header = hybrid_file({"a": "b"})
    layer = {"tensors": [["keys", "u32"], ["index", "f32"], ["positions", "f32"]], "states": []}
    tensors["layers.2.keys"] = tensors["layers.2.keys"].astype(np.uint32)
    put(store, "packed", tensors, header | {"kvkeep.layers.2": json.dumps(layer)})
    for words, cause in [
        ("s t --dtype q8_0", "heads of 48, but q8_0 needs a multiple of 32"),
        ("s t --dtype f32", "nothing would change"),
        ("s t --dtype f16 --tensor key", "no key in"),
        ("s opaque --dtype f16", "exists"),
        ("opaque t --dtype f16", "opaque to kvkeep"),
        ("packed t --dtype f16", 'without "index"'),
    ]:
        done = store.run("convert", *words.split())
        assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
    assert store.names() == ["opaque", "packed", "s"]


def test_budget_drops_others_for_a_conversion_but_never_its_original(store):
    put(store, "s", noise((2, 90, 32)))
    put(store, "newer", noise((2, 90, 32), seed=2))
    store.ok("budget", store.json("budget")["live_bytes"])
    done = store.run("convert", "s", "t", "--dtype", "f16", "--json")
    assert json.loads(done.stdout)["dropped_sessions"] == ["newer"]
    store.ok("rm", "t")
    store.ok("budget", store.json("budget")["live_bytes"])
    assert "budget" in store.refused("convert", "s", "t", "--dtype", "f16")
