"""Files in mlx-lm's layouts, sound and damaged. tests/mlx has the real mlx-lm."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from running import contents, metadata_of, noise, on_chat, refusal, store, store_described

KEYS = noise("f2", 1, 2, 9, 8)
RING = KEYS[:, :, [0, 7, 8, 5, 6]]
PAIR = {"tensors": [["keys", "f16"], ["values", "f16"]]}
CLASSES = ["KVCache", "RotatingKVCache", "QuantizedKVCache", "ArraysCache"]


def sample(layout):
    """The tensors and the metadata of one layer of each class, after 9 tokens."""
    tensors = {"0.0": KEYS, "0.1": KEYS[..., :4], "1.0": RING, "1.1": RING}
    for side in range(2):
        tensors[f"2.{side}.0"] = noise("u4", 1, 2, 9, 8)
        tensors[f"2.{side}.1"] = tensors[f"2.{side}.2"] = noise("f2", 1, 2, 9, 2)
    user, classes = (1, 2) if layout == "0.31" else (0, 1)
    metadata = {f"{classes}.{i}": name for i, name in enumerate(CLASSES)}
    metadata |= {f"{user}.model": "tiny", f"{user}.tokenizer_config": "{}"}
    if layout == "0.31":
        tensors["3.0"] = noise("f4", 1, 3, 2)
        metadata |= {"0.0": "", "0.3": ""}
        metadata |= {f"0.1.{i}": str(n) for i, n in enumerate([1, 5, 9, 3])}
        metadata |= {f"0.2.{i}": str(n) for i, n in enumerate([9, 32, 4])}
        return tensors, metadata
    numbers = {"0.2": 9, "1.2": 9, "1.3": 1, "1.4": 5, "1.5": 3, "2.2": 9, "2.3": 32, "2.4": 4}
    tensors |= {name: np.array(n, "i4") for name, n in numbers.items()}
    tensors |= {"3.0.0": noise("f4", 1, 3, 2), "3.1": np.zeros(0, "f4"), "3.2": np.zeros(0, "f4")}
    metadata["2.0"] = ""
    for i, name in enumerate([*numbers, "3.1", "3.2"], 1):
        metadata |= {f"2.{i}.0": name, f"2.{i}.1": "scalar" if name in numbers else "none"}
    return tensors, metadata


def save(layout, tensors=None, metadata=None):
    """None removes a tensor or a key."""
    parts = [a | (b or {}) for a, b in zip(sample(layout), [tensors, metadata], strict=True)]
    tensors, metadata = ({k: v for k, v in part.items() if v is not None} for part in parts)
    save_file({name: array.copy() for name, array in tensors.items()}, "in.safetensors", metadata)
    return "in.safetensors"


def assert_exports(layout, *flags):
    on_chat("export", "out", "--format", "mlx", *flags)
    tensors, metadata = sample(layout)
    assert contents(load_file("out")) == contents(tensors)
    assert metadata_of("out") == metadata


@pytest.mark.parametrize(("layout", "other"), [("0.31", "0.32"), ("0.32", "0.31")])
def test_a_file_comes_back_in_either_layout(layout, other):
    on_chat("import", save(layout))
    assert_exports(layout)
    assert_exports(other, "--mlx-layout", other)
    revision = on_chat("show")["revision"]
    assert on_chat("import", save(layout))["revision"] == revision


def test_early_releases_listed_a_step_and_had_a_class_for_mamba():
    early = {f"0.1.{i}": str(n) for i, n in enumerate([1, 5, 256, 9, 3])}
    early |= {f"0.2.{i}": str(n) for i, n in enumerate([256, 9, 32, 4])}
    on_chat("import", save("0.31", metadata=early | {"2.3": "MambaCache"}))
    assert_exports("0.31")


def test_how_the_classes_are_stored():
    padded = np.concatenate([KEYS, KEYS], axis=2)
    on_chat("import", save("0.32", {"0.0": padded, "0.1": padded[..., :4]}))
    shown = on_chat("show")
    _, ring, quantised, arrays = shown["layers"]
    assert (shown["model"], shown["position"], shown["state_position"]) == ("tiny", 9, 9)
    assert (ring["window"], ring["sinks"], ring["held"]) == (4, 1, [[0, 1], [5, 9]])
    assert [x["name"] for x in quantised["tensors"]][2:4] == ["keys_biases", "values_q4_g32"]
    assert [x["name"] for x in arrays["states"]] == ["array_0"]
    on_chat("export", "ring.npy", "--layer", "1", "--tensor", "keys")
    assert np.load("ring.npy").tobytes() == KEYS[0][:, [0, 5, 6, 7, 8]].tobytes()
    assert_exports("0.32")


def test_a_ring_that_outgrows_the_buffers():
    ring = noise("f2", 1, 4, 3000, 128)
    numbers = {f"0.0.{i}": str(n) for i, n in enumerate([4, 3000, 10_000, 1234])}
    store({"0.0": ring, "0.1": ring[:, :1].copy()}, numbers | {"2.0": "RotatingKVCache"})
    on_chat("export", "out", "--format", "mlx")
    assert load_file("out")["0.0"].tobytes() == ring.tobytes()
    on_chat("export", "keys.npy", "--tensor", "keys")
    assert np.load("keys.npy").tobytes() == ring[:, :, np.r_[:4, 1234:3000, 4:1234]].tobytes()


def test_a_long_path_names_the_model_by_its_end():
    on_chat("import", save("0.32", metadata={"0.model": "é" * 200}))
    shown = on_chat("show")
    assert (shown["model"], shown["metadata"]["model"]) == ("é" * 127, "é" * 200)


def test_another_conversation_does_not_extend_the_session():
    on_chat("import", save("0.31"))
    other = save("0.31", {"1.0": RING[:, :, [0, 1, 2, 4, 3]]})
    assert "the keys of layer 1 differ at position 5" in refusal("import", other)
    assert "other" in refusal("import", save("0.31", metadata={"1.model": "other"}))


def number(value):
    return np.array(value, "i4")


@pytest.mark.parametrize(
    ("layout", "tensors", "metadata", "cause"),
    [
        ("0.31", {"0.1": None}, {}, 'layer 0: tensor "0.1" is missing'),
        ("0.31", {"0.0": noise("f2", 2, 2, 9, 8)}, {}, "not a batch of 1"),
        ("0.31", {"0.0": KEYS[0, :1]}, {}, "must be [1, heads, tokens, head size]"),
        ("0.31", {"0.1": RING}, {}, "the same tokens"),
        ("0.31", {"0.0": noise("i2", 1, 2, 9, 8)}, {}, "keys are i16"),
        ("0.31", {"0.2": KEYS}, {}, 'tensor "0.2" is no part'),
        ("0.31", {"3.0": None}, {}, "layer 3: it has no arrays"),
        ("0.31", {"3.0": np.ones((1, 2), bool)}, {}, "dtype BOOL"),
        ("0.31", {}, {"2.1": "NovelCache"}, 'layer 1: its class is "NovelCache"'),
        ("0.31", {}, {"2.0": "CacheList"}, "layer 0: its CacheList names no member"),
        ("0.31", {}, {"0.0": "scale=2"}, 'the key "0.0" is no part'),
        ("0.31", {}, {"0.0.0": "2"}, 'the key "0.0.0" is a setting'),
        ("0.31", {}, {"0.3.0": ""}, "without saying which slot"),
        ("0.31", {}, {"0.3.0": "2", "0.3.1": "2"}, "no ascending list"),
        ("0.31", {}, {"0.3.0": "2", "0.3.1": "0", "0.3.2": "3"}, "belongs to a batch"),
        ("0.31", {}, {"1.prompt": "x" * (10 << 20)}, "over 8 MiB of metadata"),
        ("0.31", {}, {"0.1.3": None}, '"0.1.3" is missing'),
        ("0.31", {}, {"0.1.2": "9x"}, "not a count"),
        ("0.31", {}, {"0.1.2": "10"}, "has read 10 tokens, but earlier layers have read 9"),
        ("0.31", {}, {"0.1.3": "6"}, "5 rows do not fit"),
        ("0.31", {}, {"0.1.3": "0"}, "5 rows do not fit"),
        ("0.31", {}, {"0.1.1": "6"}, "5 rows do not fit"),
        ("0.31", {}, {"0.1.0": "5", "0.1.3": "5"}, "5 rows do not fit"),
        ("0.31", {}, {"0.2.2": "8"}, "do not fit 8 bits in groups of 32"),
        ("0.31", {}, {"1.mlx.layout": "mine"}, "kvkeep's own"),
        ("0.32", {"0.2": number(10)}, {}, "offset is 10, but it has only 9 rows"),
        ("0.32", {"0.2": number(0)}, {}, "no tokens"),
        ("0.32", {"0.2": number(-1)}, {}, "not a count"),
        ("0.32", {"0.2": number([9, 9])}, {}, "not a count"),
        ("0.32", {"0.0": np.zeros(0, "f4")}, {}, 'tensor "0.0" is empty'),
        ("0.32", {"3.1": number([0])}, {}, "belongs to a batch"),
        ("0.32", {}, {"1.0": None}, "names no layer's class"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(layout, tensors, metadata, cause):
    assert cause in refusal("import", save(layout, tensors, metadata))


def test_arrays_alone_have_no_position():
    save_file({"0.0": KEYS}, "in", {"0.0": "", "2.0": "ArraysCache"})
    assert "does not say how many tokens" in refusal("import", "in")


def pair(number=0, rows=KEYS[0]):
    return {f"layers.{number}.keys": rows, f"layers.{number}.values": rows}


def refused_export():
    return refusal("export", "out", "--format", "mlx")


def test_a_session_from_elsewhere_gets_the_newest_layout():
    store_described(pair(), 9, [PAIR], model="org/tiny")
    on_chat("export", "out", "--format", "mlx")
    assert contents(load_file("out")) == contents({"0.0": KEYS, "0.1": KEYS, "0.2": number(9)})
    assert metadata_of("out")["0.model"] == "org/tiny"


def session_metadata(key, value):
    return {"metadata": np.frombuffer(f"{key}\0{value}\0".encode(), "u1")}


TRANSFORMERS = {"model": "qwen3", "field.engine": "transformers", "note.source": "org/tiny"}


@pytest.mark.parametrize(
    "described",
    [
        TRANSFORMERS | {"field.adapters": "pirate"},
        TRANSFORMERS | {"field.weights": "perhaps with a merged adapter"},
        {"model": "org/tiny", "field.of_next_year": "on"},
        {"model": "org/tiny", "field.engine": "another"},
        {"model": "org/tiny", "field.engine": "mlx-lm", "inexact_from": "0"},
    ],
)
def test_a_model_is_named_only_if_the_name_says_all(described):
    store_described(pair() | session_metadata("model", "org/tiny"), 9, [PAIR], **described)
    on_chat("export", "out", "--format", "mlx")
    assert metadata_of("out")["0.model"].startswith("unknown")
    assert "--model" in metadata_of("out")["0.model"]
    on_chat("import", "out", "--replace")
    shown = on_chat("show")
    assert shown["model"] == ""
    assert shown["inexact_from"] == (0 if "inexact_from" in described else None)

    on_chat("rm")
    store_described(pair(), 9, [PAIR], **described)
    on_chat("export", "out", "--format", "mlx", "--model", "./merged")
    assert metadata_of("out")["0.model"] == "./merged"
    assert "--format mlx" in refusal("export", "out", "--model", "./merged", status=2)


def test_what_a_file_says_of_its_adapter_is_part_of_its_model():
    on_chat("import", save("0.32", metadata={"0.adapter_path": "pirate"}))
    assert "file.adapter_path" in refusal("import", save("0.32"))
    on_chat("export", "out", "--format", "mlx")
    assert metadata_of("out")["0.adapter_path"] == "pirate"
    assert metadata_of("out")["0.model"].startswith("unknown")


def test_a_ring_that_no_model_has_is_inexact_once_it_is_full():
    on_chat("import", save("0.32"))
    assert on_chat("show")["inexact_from"] == 5


@pytest.mark.parametrize("ascii_only", [False, True])
def test_long_text_is_read_whole_wherever_its_characters_fall(ascii_only):
    prompt = 'é😀\\"\n☃\\u0041\0x' * 70_001
    data = Path(save("0.32", metadata={"0.prompt": prompt})).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.dumps(json.loads(data[8:start]), ensure_ascii=ascii_only).encode()
    Path("long").write_bytes(len(header).to_bytes(8, "little") + header + data[start:])
    on_chat("import", "long")
    on_chat("export", "out", "--format", "mlx")
    on_chat("import", "out", "--replace")
    whole = on_chat("show")["metadata"]["prompt"] == prompt.replace("\0", "␀")
    assert whole


def swift(*layers):
    """A file as mlx-swift-lm lays it out, from classes, states and metaStates."""
    tensors, metadata = {}, {}
    for i, (name, arrays, entries) in enumerate(layers):
        tensors |= {f"{i}.{j}": array.copy() for j, array in enumerate(arrays)}
        metadata |= {f"2.{i}": name} | {f"0.{i}.{j}": str(x) for j, x in enumerate(entries)}
    save_file(tensors, "swift", metadata)
    return "swift"


PACKED = [noise("u4", 1, 2, 9, 8), noise("f2", 1, 2, 9, 2), noise("f2", 1, 2, 9, 2)]
ARRAY = noise("f4", 1, 3, 2)


@pytest.mark.parametrize("later", [[], ["requested", "true"]])
def test_swifts_file_comes_back_as_pythons(later):
    layers = [
        ("KVCache", [KEYS, KEYS[..., :4]], [""]),
        ("RotatingKVCache", [RING, RING], [1, 5, 256, 9, 3, *later]),
        ("QuantizedKVCache", PACKED * 2, [256, 9, 32, 4]),
        ("ArraysCache", [ARRAY], [1, "0"]),
    ]
    on_chat("import", swift(*layers), "--model", "tiny")
    assert_exports("0.31")


def test_swifts_sparse_state_keeps_its_slot():
    on_chat("import", swift(("KVCache", [KEYS, KEYS], [""]), ("MambaCache", [ARRAY], [2, "1"])))
    assert [x["name"] for x in on_chat("show")["layers"][1]["states"]] == ["array_1"]
    assert "export it for 0.32" in refused_export()
    on_chat("export", "out", "--format", "mlx", "--mlx-layout", "0.32")
    assert load_file("out")["1.0.1"].tobytes() == ARRAY.tobytes()
    assert load_file("out")["1.0.0"].size == 0


def test_swifts_list_is_split_among_its_members():
    entries = [3, "MambaCache", 1, 2, 2, "1", "QuantizedKVCache", 6, 4, 256, 9, 32, 4]
    entries += ["KVCache", 2, 1, ""]
    arrays = [ARRAY, *PACKED, *PACKED, KEYS, KEYS[..., :0]]
    on_chat("import", swift(("CacheList", arrays, entries)))
    on_chat("export", "out", "--format", "mlx", "--mlx-layout", "0.32")
    paths = ["0.0.0.0.1", *(f"0.1.0.{i // 3}.{i % 3}" for i in range(6)), "0.2.0.0", "0.2.0.1"]
    expected = contents(dict(zip(paths, arrays, strict=True)))
    assert expected.items() <= contents(load_file("out")).items()
    assert "does not fit" in refusal("import", swift(("CacheList", arrays, entries[:-1])))


def test_swifts_quantisation_without_biases_is_refused_by_name():
    assert "Swift" in refusal(
        "import", swift(("QuantizedKVCache", PACKED[:2] * 2, [256, 9, 32, 4]))
    )


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        (pair(1), "no layer 0"),
        (pair(rows=noise("f8", 1, 2, 2)), "keys are f64"),
        (pair(rows=noise("f2", 1, 0, 2)), "no tokens"),
        ({"layers.0.keys": KEYS}, "fit none of mlx-lm's classes"),
    ],
)
def test_tensors_that_mlx_lm_lacks_are_refused(tensors, cause):
    store(tensors)
    assert cause in refused_export()


@pytest.mark.parametrize(
    ("layers", "described", "cause"),
    [
        ([PAIR], {"note.llama.layer_sections": "0"}, "came from llama.cpp"),
        ([PAIR], {"field.engine": "transformers", "model": "deepseek_v3"}, '"deepseek_v3"'),
        (
            [PAIR | {"window": 9, "sinks": 0}],
            {"field.engine": "transformers", "model": "qwen2"},
            "with sliding layers",
        ),
        ([PAIR, {"states": [["conv", "f32", [2]]]}], {}, "state that mlx-lm did not compute"),
    ],
)
def test_other_engines_conventions_are_refused(layers, described, cause):
    store_described(pair(), 9, layers, **described)
    assert cause in refused_export()


def test_a_hole_is_refused():
    on_chat("import", save("0.31"))
    on_chat("trim", "--keep", "6", "--sinks", "1")
    assert "layer 0: it has a hole, where 2 of its tokens" in refused_export()


def test_the_layout_needs_the_format():
    assert "needs --format mlx" in refusal("export", "out", "--mlx-layout", "0.31", status=2)
    assert "0.32" in refusal("export", "out", "--format", "mlx", "--mlx-layout", "B", status=2)
