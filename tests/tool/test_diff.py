import json

import numpy as np
import pytest

from caches import DTYPES, keys, noise, put, put_opaque, real
from harness import Store, counting
from varied import hybrid_file


def diff(store, *options):
    done = store.run("diff", "a", "b", "--json", *options)
    result = json.loads(done.stdout)
    assert done.returncode == (0 if result["equal"] else 1)
    assert all(f"warning: {warning}" in done.stderr for warning in result["warnings"])
    assert store.run("diff", "a", "b", *options).returncode == done.returncode
    return result


def diff_of(store, a, b, *options):
    put(store, "a", a)
    put(store, "b", b)
    return diff(store, *options)


def verdict(result):
    return result["equal"], result["first_position"]


def assert_measures(found, pairs):
    a, b = (
        np.concatenate([x.astype(float).ravel() for x in side]) for side in zip(*pairs, strict=True)
    )
    assert (found["compared"], found["differing"]) == (a.size, (a != b).sum())
    assert found["max_error"] == np.abs(a - b).max()
    cosine = (a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum())
    assert found["cosine"] == pytest.approx(cosine, abs=1e-12)


def assert_agrees(result, a, b):
    assert result["compared"] == sum(x.size for name, x in a.items() if name != "tokens")
    for layer in result["layers"]:
        names = [f"layers.{layer['layer']}.{tensor['name']}" for tensor in layer["tensors"]]
        assert_measures(layer, [(a[name], b[name]) for name in names])
        for tensor, name in zip(layer["tensors"], names, strict=True):
            assert_measures(tensor, [(a[name], b[name])])


def test_numpy_agrees_on_a_real_cache_in_another_store_and_dtype(store, tmp_path):
    a = real()
    b = {name: x if name == "tokens" else x.astype(DTYPES[4]) for name, x in a.items()}
    put(store, "a", a)
    put(other := Store(tmp_path / "other"), "b", b)
    assert_agrees(diff(store, "--other-store", other.path), a, b)
    assert "b" in store.refused("diff", "a", "b")


@pytest.mark.parametrize("dtype", [DTYPES[0], DTYPES[2], DTYPES[6], DTYPES[9]])
def test_numpy_agrees_across_dtypes(store, dtype):
    a, b = noise(), noise(dtype=dtype, seed=2)
    assert_agrees(diff_of(store, a, b), a, b)


def test_first_difference_is_the_earliest_position_and_heeds_the_tolerance(store):
    a, b = (noise((2, 150, 1100)) | {"tokens": np.arange(150, dtype=np.int32)} for _ in "ab")
    a["layers.3.values"][1, 130, 1090], b["layers.3.values"][1, 130, 1090] = 1, 1.25
    b["layers.0.keys"][:, 140:] += 1
    b["tokens"][140] = 7
    result = diff_of(store, a, b)
    place = {"position": 130, "layer": 3, "tensor": "values", "head": 1, "element": 1090}
    assert result["first_difference"] == place | {"a": "1", "b": "1.25"}
    assert (verdict(result), result["first_layer"]) == ((False, 130), 3)
    assert (result["tokens_differ"], result["first_token_position"]) == (False, 140)
    assert [layer["first_position"] for layer in result["layers"]] == [140, 130]
    result = diff(store, "--tolerance", 0.25)
    assert (result["first_position"], result["tokens"]) == (140, [140, 7])
    assert result["tokens_differ"]
    assert verdict(diff(store, "--tolerance", 2)) == (False, 140)
    result = diff(store, "--range", ":130")
    assert (verdict(result), result["layers"][0]["cosine"]) == ((True, None), 1)


@pytest.mark.parametrize(
    ("a", "b", "error"),
    [
        (keys([np.nan, np.inf, 0.0]), keys([-np.nan, np.inf, -0.0], np.float16), 0),
        (keys([np.nan]), keys([1]), "inf"),
        (keys([np.inf]), keys([-np.inf]), "inf"),
        (keys([1e308]), keys([-1e308]), "inf"),
        (keys([2**62 + 1], np.int64), keys([2**62], np.int64), 1),
        (keys([-(2**62) - 1], np.int64), keys([-(2**62)]), 1),
        (keys([2**64 - 1], np.uint64), keys([2**64]), 1),
        (keys([2**53 + 2, 2**62 + 1], np.uint64), keys([2**53 + 2, 2**62 + 1], np.int64), 0),
        (keys([2**53 + 2], np.int64), keys([2**53 + 2]), 0),
    ],
)
def test_special_numbers(store, a, b, error):
    result = diff_of(store, a, b)
    assert (result["equal"], result["layers"][0]["max_error"]) == (error == 0, error)


def test_cosine_survives_extreme_doubles(store):
    result = diff_of(store, keys([3e300, 4e300]), keys([-4e-300, -3e-300]))
    assert result["layers"][0]["cosine"] == pytest.approx(-24 / 25)


def test_numbers_that_look_alike_in_their_dtypes_are_shown_apart(store):
    first = diff_of(store, keys([0.1]), keys([0.1], np.float16))["first_difference"]
    assert (first["a"], first["b"]) == ("0.1", "0.0999755859375")


def test_windows_are_aligned_by_position_and_lengths_must_agree(store):
    store.ok("append", "a", stdin=counting(0, 10))
    store.ok("append", "b", "--window", 3, "--sinks", 1, stdin=counting(0, 10))
    result = diff(store)
    assert (verdict(result), result["compared"]) == ((True, None), 8)
    assert "0, 7-9 in B" in result["warnings"][0]
    assert verdict(diff(store, "--range", "1:7")) == (False, None)
    store.ok("append", "b", stdin=counting(10, 12))
    assert verdict(diff(store)) == (False, 10)
    assert verdict(diff(store, "--range", ":10")) == (True, None)


def test_evicted_tokens_are_compared_by_their_digest(store):
    for name, first in (("a", 1), ("b", 2)):
        put(store, name, keys([1, 2, 3]) | {"tokens": np.array([first, 5, 6], np.int32)})
        store.ok("trim", name, "--keep", 1)
    assert "tokens differ somewhere before" in diff(store)["mismatches"][0]


def test_other_layouts_are_mismatches_and_the_rest_is_compared(store):
    a, b = noise(layers=(0, 1, 2, 3)), noise(layers=(0, 1, 2, 4))
    del b["layers.1.values"]
    b["layers.2.keys"] = b["layers.2.keys"][:1]
    result = diff_of(store, a, b)
    assert (verdict(result), result["compared"]) == ((False, None), 4 * 2 * 9 * 32)
    assert result["mismatches"] == [
        'only A has "values" in layer 1',
        '"keys" of layer 2 has a size of 64 in A but 32 in B',
        "only A has layer 3",
        "only B has layer 4",
    ]


def test_other_head_split_is_compared_flat(store):
    a = noise(layers=[0])
    result = diff_of(store, a, {k: x.transpose(1, 0, 2).reshape(1, 9, 64) for k, x in a.items()})
    assert (result["equal"], "2 heads in A but 1 in B" in result["warnings"][0]) == (True, True)


def test_opaque_rows_are_compared_as_bytes(store):
    put_opaque(store, "a", "0001", "0203")
    put_opaque(store, "b", "0001", "0204")
    result = diff(store, "--tolerance", 5)
    assert (verdict(result), result["layers"][0]["max_error"]) == ((False, 1), None)
    store.ok("rm", "b")
    put_opaque(store, "b", "0001", "0203", dtype="ggml_21")
    assert "ggml_20 in A but ggml_21 in B" in diff(store)["mismatches"][0]


@pytest.mark.parametrize(
    ("changed", "position", "tokens_differ"),
    [("layers.0.state.ssm", 5, False), ("span_digests", 1, True)],
)
def test_state_and_spans_are_compared(store, changed, position, tokens_differ):
    tensors, header = hybrid_file({"a": "b"})
    put(store, "a", tensors, header)
    put(store, "b", tensors | {changed: tensors[changed] + 1}, header)
    result = diff(store)
    assert (verdict(result), result["tokens_differ"]) == ((False, position), tokens_differ)


def test_state_of_another_position_is_a_mismatch(store):
    tensors, header = hybrid_file({"a": "b"})
    put(store, "a", tensors, header)
    put(store, "b", tensors, header | {"kvkeep.state_position": "4"})
    assert "6 in A but 4 in B" in diff(store)["mismatches"][0]


def test_other_conventions_give_warnings_that_stay_text(store):
    tensors, header = hybrid_file({"a": "b"})
    put(store, "a", tensors, header)
    put(store, "b", tensors, header | {"kvkeep.field.rope": "5", "kvkeep.field.rotation": "\x1b[H"})
    done = store.run("diff", "a", "b")
    assert done.returncode == 0
    assert 'rope is "10000" in A but "5" in B' in done.stderr
    assert r'rotation is "\x1b[H" in B but not given in A' in done.stderr


def test_two_empty_sessions_are_equal_but_differ_from_one_with_tokens(chat):
    for name in ("a", "b"):
        chat.ok("fork", "chat", name, "--at", 0)
    assert chat.json("diff", "a", "b")["equal"]
    assert chat.run("diff", "a", "chat").returncode == 1


def test_nothing_to_compare_is_not_called_a_difference(chat):
    done = chat.run("diff", "chat", "chat", "--range", "50:")
    assert (done.returncode, done.stderr.endswith("could not be compared\n")) == (1, True)
    assert f"{chat.path}: " in chat.refused("diff", "chat", "x", "--other-store", chat.path)
