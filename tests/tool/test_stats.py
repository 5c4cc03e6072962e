import json

import numpy as np
import pytest
from gguf import GGMLQuantizationType, quants

from caches import DTYPES, get, keys, noise, put, put_opaque, real
from harness import line
from varied import hybrid_file, sliding_file, sliding_steps


def assert_describes(found, numbers):
    numbers = numbers.astype(np.float64)
    finite = numbers[np.isfinite(numbers)]
    assert (found["count"], found["min"], found["max"]) == (
        numbers.size,
        finite.min(),
        finite.max(),
    )
    assert (found["nan"], found["inf"]) == (np.isnan(numbers).sum(), np.isinf(numbers).sum())
    assert found["mean"] == pytest.approx(finite.mean(), rel=1e-9, abs=1e-12)
    assert found["rms"] == pytest.approx(np.sqrt(np.mean(finite**2)), rel=1e-9)


def assert_agrees(result, tensors):
    found = {
        f"layers.{layer['layer']}.{tensor['name']}": tensor
        for layer in result["layers"]
        for tensor in layer["tensors"]
    }
    assert set(found) == set(tensors) - {"tokens"}
    for name, tensor in found.items():
        assert_describes(tensor, tensors[name])
        for head, numbers in zip(tensor["heads"], tensors[name], strict=True):
            assert_describes(head, numbers)


def problems(store, *names):
    done = store.run("verify", *names, "--finite", "--json")
    found = json.loads(done.stdout)
    assert done.returncode == (0 if found["ok"] else 1)
    return [(problem["session"], problem["message"]) for problem in found["problems"]]


def test_numpy_agrees_on_a_real_cache_which_has_no_outliers(store):
    put(store, "s", real())
    result = store.json("stats", "s")
    assert_agrees(result, real())
    assert (result["finite"], result["first_bad"], result["outliers"]) == (True, None, [])


@pytest.mark.parametrize("dtype", DTYPES)
def test_numpy_agrees_in_every_dtype(store, dtype):
    put(store, "s", tensors := noise(dtype=dtype))
    assert_agrees(store.json("stats", "s"), tensors)


@pytest.mark.parametrize("dtype", ["q8_0", "q4_0"])
def test_gguf_agrees_on_quantised_rows(store, dtype):
    put(store, "s", noise())
    store.ok("convert", "s", "q", "--dtype", dtype)
    kind = GGMLQuantizationType[dtype.upper()]
    decoded = {name: quants.dequantize(rows, kind) for name, rows in get(store, "q").items()}
    assert_agrees(store.json("stats", "q"), decoded)


def test_first_bad_number_is_the_earliest_position_across_batches_and_layers(store):
    tensors = noise((2, 150, 1100))
    tensors["layers.0.keys"][0, 141:, 3] = np.nan
    tensors["layers.3.values"][1, 140, 1090] = -np.inf
    put(store, "s", tensors)
    result = store.json("stats", "s")
    assert_agrees(result, tensors)
    place = {"position": 140, "layer": 3, "tensor": "values", "head": 1, "element": 1090}
    assert result["first_bad"] == place | {"value": "-inf"}
    assert (result["finite"], result["nan"], result["inf"]) == (False, 9, 1)
    assert store.json("stats", "s", "--range", ":140")["finite"]
    assert store.json("stats", "s", "--layer", 0)["first_bad"]["position"] == 141
    assert store.ok("stats", "s").endswith("trim --rewind-to 140 goes back to before it\n")
    assert "layer 9" in store.refused("stats", "s", "--layer", 9)


@pytest.mark.parametrize("unit", [3e307, 1e-320])
def test_extreme_doubles_neither_overflow_nor_vanish(store, unit):
    put(store, "s", keys([0, 3 * unit, 4 * unit, 5 * unit]))
    tensor = store.json("stats", "s")["layers"][0]["tensors"][0]
    assert [tensor["mean"] / unit, tensor["rms"] / unit] == pytest.approx([3, 12.5**0.5], rel=1e-3)


def test_tensor_with_no_finite_number_has_no_range(store):
    put(store, "s", keys([np.nan, np.inf]))
    tensor = store.json("stats", "s")["layers"][0]["tensors"][0]
    assert [tensor[key] for key in ("min", "max", "mean", "rms")] == [None] * 4


def test_spike_is_an_outlier_but_a_channel_that_is_always_large_is_not(store):
    tensors = noise((2, 40, 32))
    tensors["layers.0.keys"][0, :, 5] = 900
    tensors["layers.3.keys"][1, [17, 30], 4] = -900, 1e6
    put(store, "s", tensors)
    (outlier,) = store.json("stats", "s")["outliers"]
    peaks = np.abs(tensors["layers.3.keys"][1]).max(axis=1)
    assert outlier.pop("usual") == pytest.approx(np.exp(np.log(peaks).mean()), rel=1e-5)
    place = {"position": 17, "layer": 3, "tensor": "keys", "head": 1, "element": 4}
    assert outlier == place | {"value": -900, "count": 2}
    assert "position 17, layer 3, keys, head 1, element 4: -900" in store.ok("stats", "s")


def test_heads_have_lines_on_request(store):
    put(store, "s", noise(layers=[0]))
    lines = store.ok("stats", "s", "--heads").splitlines()[1:7]
    assert [text.split()[3] for text in lines] == ["all", "0", "1"] * 2


def test_state_is_covered_and_the_way_back_is_one_that_works(store):
    tensors, header = hybrid_file({"a": "b"})
    tensors["layers.0.state.ssm"][1, 1] = np.nan
    put(store, "s", tensors, header)
    result = store.json("stats", "s")
    assert_describes(result["layers"][0]["tensors"][0], tensors["layers.0.state.ssm"])
    assert result["first_bad"]["head"] is None
    text = store.ok("stats", "s")
    assert "position 5 or before, layer 0, state ssm, element 4" in text
    assert "--rewind-to 5" not in text
    assert len(problems(store)) == 1


def test_positions_are_true_after_eviction(store):
    rows = "".join(line(["nan" if p in (3, 8) else 1]) for p in range(10))
    store.ok("append", "s", "--window", 3, "--sinks", 2, stdin=rows)
    result = store.json("stats", "s")
    assert (result["count"], result["first_bad"]["position"]) == (10, 8)


def test_opaque_rows_are_said_to_be_unchecked(store):
    put_opaque(store, "s", "ffff")
    assert "2 opaque tensors could not be decoded" in store.ok("stats", "s")
    done = store.run("verify", "--finite")
    assert (done.returncode, "2 opaque tensors" in done.stderr) == (0, True)


def test_verify_finite_names_each_bad_session_as_text(store):
    put(store, "fine", keys([1, 2]))
    put(store, "a\x1b[2J", keys([1, np.inf]))
    store.ok("verify")
    assert problems(store, "fine") == []
    ((name, message),) = problems(store)
    assert (name, "position 1, layer 0, keys, head 0" in message) == ("a\x1b[2J", True)
    done = store.run("verify", "--finite")
    assert "\x1b" not in done.stdout
    assert "--repair" not in done.stderr


def test_verify_finite_looks_into_checkpoints(store):
    tensors, header = sliding_file(4)
    tensors["layers.0.keys"][0, 1] = np.nan
    put(store, "s", tensors, header)
    store.ok("checkpoint", "s")
    store.ok("append", "s", stdin=sliding_steps(4, 10))
    assert store.json("stats", "s")["finite"]
    assert "the checkpoint at 4 has 1 NaN" in problems(store)[0][1]
    assert "--at 4" in problems(store)[0][1]
    assert store.json("stats", "s", "--at", 4)["first_bad"]["position"] == 3


def test_damage_is_named_and_hides_no_other_session(store):
    put(store, "damaged", keys([1234.5678]))
    put(store, "poisoned", keys([np.nan]))
    store.damage(np.float64(1234.5678).tobytes())
    assert [name for name, _ in problems(store)] == ["damaged", "poisoned"]
    for words in (["stats"], ["diff", "poisoned"], ["convert", "--dtype", "f16"]):
        message = store.refused(*words, "damaged", *["new"] * ("convert" in words))
        assert "layer 0" in message


def test_looking_needs_no_writing_and_goes_on_beside_a_writer(store):
    store.ok("append", "s", stdin=line([1]))
    commands = ["stats s", "diff s s", "verify --finite", "convert s t --dtype f16 --dry-run"]
    with store.start("append", "s", "--stream", "--durability", "none") as writer:
        for command in commands:
            writer.stdin.write(line([2]).encode() * 50)
            writer.stdin.flush()
            store.ok(*command.split())
        writer.communicate()
    before = store.data()
    for path in store.path.iterdir():
        path.chmod(0o400)
    for command in commands:
        store.ok(*command.split())
    assert store.data() == before


def test_way_back_passes_over_a_checkpoint_that_is_bad_too(store):
    put(store, "s", *sliding_file(4))
    assert store.json("stats", "s")["rewind_to"] is None
    for position in range(4, 13):
        if position in (4, 7):
            store.ok("checkpoint", "s")
        step = {"key": ["nan" if position in (6, 12) else 1], "token": position}
        store.ok("append", "s", stdin=json.dumps(step))
    assert store.json("stats", "s")["rewind_to"] == 4
    assert "--rewind-to 4 goes back" in store.ok("stats", "s")
    store.ok("trim", "s", "--rewind-to", 4)
    store.ok("verify", "--finite")


def test_way_back_from_the_first_token_after_a_gap_is_to_the_sinks(store):
    rows = "".join(line(["nan" if p == 7 else 1]) for p in range(10))
    store.ok("append", "s", "--window", 3, "--sinks", 2, stdin=rows)
    assert store.json("stats", "s")["rewind_to"] == 2


def test_reading_nothing_gives_no_all_clear(store):
    put(store, "s", keys([0, np.nan]))
    assert store.ok("stats", "s", "--range", "5:").endswith("\n\nno numbers were checked\n")
    assert "-0" not in store.ok("stats", "s")


def test_heads_past_the_limit_are_refused_but_can_be_verified(store):
    many = np.zeros((65_537, 1, 1), np.float16)
    many[65_536] = np.inf
    put(store, "s", {"layers.0.keys": many, "layers.1.keys": many[:2]})
    assert "limit of 65536" in store.refused("stats", "s")
    assert store.json("stats", "s", "--layer", 1)["count"] == 2
    assert "head 65536" in problems(store)[0][1]
