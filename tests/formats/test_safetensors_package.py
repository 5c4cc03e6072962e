"""The real safetensors package reads what kvkeep writes, and the reverse."""

import ctypes
import json
from ctypes.util import find_library

import numpy as np
import pytest
from safetensors import deserialize
from safetensors.numpy import load_file, save_file

from running import contents, metadata_of, noise, on_chat, refusal, run, store

NUMPY_DTYPES = ["f8", "f4", "f2", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]


def kvkeep(*arguments, text=""):
    return json.loads(run(*arguments, "--json", text=text).stdout)


def export():
    run("export", "store", "chat", "out.safetensors")
    return "out.safetensors"


def append(rows, *flags):
    lines = [json.dumps({"key": row, "value": row, "token": i}) for i, row in enumerate(rows)]
    kvkeep("append", "store", "chat", *flags, text="\n".join(lines))


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_plain_file_comes_back_byte_for_byte(dtype):
    tensors = {
        "layers.2.keys": noise(dtype, 3, 50, 7),
        "layers.2.values": noise(dtype, 3, 50, 5),
        "layers.10.keys": noise("u1", 1, 50, 3),
        "tokens": np.arange(50, dtype="i4"),
    }
    change = store(tensors)
    assert (change["seq_len"], change["position"]) == (50, 50)
    assert contents(load_file(export())) == contents(tensors)


def test_heads_lie_side_by_side_in_a_row():
    keys = np.arange(24, dtype="f4").reshape(2, 3, 4)
    store({"layers.0.keys": keys})
    assert kvkeep("dump", "store", "chat")["keys"] == np.hstack(keys).tolist()


def test_file_as_pytorch_users_write_it():
    keys, tokens = noise("f2", 1, 2, 9, 4), np.arange(-1, 8, dtype="i8")[None]
    store({"layers.0.keys": keys, "tokens": tokens}, {"format": "pt"})
    expected = {"layers.0.keys": keys[0], "tokens": tokens[0].astype("i4")}
    assert contents(load_file(export())) == contents(expected)


def test_cache_of_no_tokens():
    tensors = {"layers.0.keys": np.zeros((2, 0, 4), "f2")}
    assert store(tensors)["position"] == 0
    assert contents(load_file(export())) == contents(tensors)


def test_longer_file_extends_the_session():
    keys, tokens = noise("f2", 2, 9000, 64), np.arange(9000, dtype="i8")
    store({"layers.0.keys": keys[:, :4500].copy(), "tokens": tokens[:4500]})
    change = store({"layers.0.keys": keys, "tokens": tokens})
    assert store({"layers.0.keys": keys, "tokens": tokens}) == change
    expected = {"layers.0.keys": keys, "tokens": tokens.astype("i4")}
    assert contents(load_file(export())) == contents(expected)


def test_id_past_32_bits_is_refused_before_a_store_is_made(tmp_path):
    save_file({"layers.0.keys": noise("f2", 1, 2, 4), "tokens": np.array([5, 2**31])}, "in")
    assert "tokens[1] is 2147483648" in run("import", "store", "chat", "in", status=1).stderr
    assert not (tmp_path / "store").exists()


def test_evicted_session_says_which_positions_it_has():
    append([[i] for i in range(100)], "--window", "8", "--sinks", "4", "--model", "tiny")
    tensors, metadata = load_file(export()), metadata_of("out.safetensors")
    assert tensors["layers.0.keys"].ravel().tolist() == [*range(4), *range(92, 100)]
    assert tensors["tokens"].tolist() == [*range(4), *range(92, 100)]
    assert json.loads(metadata["kvkeep.kept"]) == [[0, 4], [92, 100]]
    assert metadata["kvkeep.model"] == "tiny"


@pytest.mark.parametrize(
    ("dtype", "stored_as", "size", "start"),
    [
        ("bf16", "BF16", 32, b"\x80\x3f"),
        ("f8_e4m3", "F8_E4M3", 32, b"\x38"),
        ("f8_e5m2", "F8_E5M2", 32, b"\x3c"),
        ("q8_0", "U8", 34, b"\x08\x20\x7f"),
        ("q4_0", "U8", 18, b"\x00\xb0\x00"),
    ],
)
def test_dtypes_that_numpy_lacks(tmp_path, dtype, stored_as, size, start):
    append([[1] * 32] * 3, "--dtype", dtype)
    keys = dict(deserialize((tmp_path / export()).read_bytes()))["layers.0.keys"]
    assert (keys["dtype"], keys["shape"]) == (stored_as, [1, 3, size])
    assert keys["data"].startswith(start)


def everything():
    """A file with every part, as docs/internals/file-format.md describes it."""
    tensors = {
        "layers.1.keys": noise("u1", 3, 5, 34),
        "layers.1.index": noise("f2", 1, 5, 1),
        "layers.4.keys": noise("u1", 1, 3, 11),
        "layers.4.state.conv": noise("f8", 2, 3),
        "checkpoints.7.layers.4.keys": noise("u1", 1, 2, 11),
        "checkpoints.7.layers.4.state.conv": noise("f8", 3, 2).reshape(2, 3),
        "tokens": noise("i4", 5),
        "coords": noise("i4", 5, 3),
        "spans": np.array([[7, 9]], "i8"),
        "span_digests": noise("u1", 1, 32),
        "metadata": np.frombuffer("a\0\0title\0☃\0".encode(), "u1"),
    }
    entries = {
        "version": "1",
        "model": "tiny",
        "field.rope": "10000",
        "note.engine": "test",
        "position": "10",
        "sinks": "1",
        "kept": "[[0,1],[6,10]]",
        "digest_end": "6",
        "digest": "0123456789abcdef" * 4,
        "inexact_from": "5",
        "state_position": "9",
        "scope": "acme",
        "pinned": "1",
        "max_checkpoints": "3",
        "checkpoints.7": "system",
        "layers.1": '{"tensors":[["keys","q8_0"],["index","f16"]],"states":[]}',
        "layers.4": '{"tensors":[["keys","ggml_20"]],"states":[["conv","f64",[2,3]]],'
        '"window":2,"sinks":1}',
    }
    return tensors, {f"kvkeep.{key}": value for key, value in entries.items()}


def test_every_part_passes_through_the_package():
    tensors, metadata = everything()
    store(tensors, metadata)
    assert contents(load_file(export())) == contents(tensors)
    assert metadata_of("out.safetensors") == metadata


def test_every_tensor_is_aligned(tmp_path):
    tensors, metadata = everything()
    store(tensors, metadata)
    data = (tmp_path / export()).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    for name, array in tensors.items():
        assert (start + header[name]["data_offsets"][0]) % array.itemsize == 0, name


def exported_everything():
    store(*everything())
    path = export()
    on_chat("rm")
    return {name: x.copy() for name, x in load_file(path).items()}, metadata_of(path, True)


def test_checksums_stay_true_when_the_package_saves_the_file_again():
    tensors, metadata = exported_everything()
    store(tensors, metadata | {"format": "np"})
    assert metadata_of(export(), True) == metadata


@pytest.mark.parametrize("name", everything()[0])
def test_a_tensor_that_was_edited_is_named(name):
    tensors, metadata = exported_everything()
    tensors[name].view("u1").flat[0] ^= 1
    save_file(tensors, "edited", metadata)
    assert f'tensor "{name}" does not match its checksum' in refusal("import", "edited")


def test_the_refusal_gives_the_way_to_import_an_edit():
    tensors, metadata = exported_everything()
    tensors["layers.1.index"][:] = 7
    save_file(tensors, "edited", metadata)
    assert "delete the key kvkeep_checksums" in refusal("import", "edited")
    del metadata["kvkeep_checksums"]
    store(tensors, metadata)
    assert contents(load_file(export())) == contents(tensors)


def xxh3(data, seed=0):
    function = ctypes.CDLL(find_library("xxhash")).XXH3_64bits_withSeed
    function.restype = ctypes.c_uint64
    return function(data, ctypes.c_size_t(len(data)), ctypes.c_uint64(seed))


def test_checksums_are_as_the_docs_define_them():
    keys, tokens = noise("f2", 3, 3000, 128), noise("i4", 3000)
    store({"layers.0.keys": keys, "tokens": tokens})
    listed = f" {xxh3(keys.transpose(1, 0, 2).tobytes()):016x} {xxh3(tokens.tobytes()):016x}"
    pairs = metadata_of(export()) | {"kvkeep_checksums": listed}
    pairs |= {"layers.0.keys": "F16 [3, 3000, 128]", "tokens": "I32 [3000]"}
    header = sum(xxh3(text.encode(), xxh3(name.encode())) for name, text in pairs.items()) % 2**64
    assert metadata_of(export(), True)["kvkeep_checksums"] == f"kvkeep-xxh3 {header:016x}{listed}"


@pytest.mark.parametrize(
    "described",
    [
        {"position": "9", "kept": "[[0,1],[7,9]]"},
        {"position": "3", "kept": "[[0,3]]", "inexact_from": "1"},
    ],
)
def test_what_is_no_exact_prefix_never_becomes_one(described):
    tensors = {"layers.0.keys": noise("f2", 1, 3, 2), "tokens": np.arange(3)}
    layer = json.dumps({"tensors": [["keys", "f16"]], "states": []})
    entries = described | {"version": "1", "model": "tiny", "layers.0": layer}
    store(tensors, {f"kvkeep.{key}": text for key, text in entries.items()})
    assert kvkeep("match", "store", "--model", "tiny", text="[0, 1, 2]")["tokens"] <= 1
    save_file(load_file(export()), "bare")
    assert "saved again without its __metadata__" in refusal("import", "bare", "--replace")


def test_an_exact_prefix_imports_without_its_metadata():
    append([[1], [2], [3]], "--model", "tiny")
    save_file(load_file(export()), "bare")
    on_chat("rm")
    on_chat("import", "bare", "--model", "tiny")
    assert kvkeep("match", "store", "--model", "tiny", text="[0, 1, 2]")["tokens"] == 3


@pytest.mark.parametrize(
    "foreign",
    [{"prompt": "word " * 300_000}, {"prompt": "a\0b"}, {"a\0": "", "a": ""}, {"k" * 999: "v"}],
    ids=["long", "zero", "zero in a key", "long key"],
)
def test_foreign_metadata_may_be_any_text(foreign):
    assert store({"layers.0.keys": noise("f2", 2, 3, 8)}, foreign)["position"] == 3


def test_values_of_no_width_are_absent():
    keys = {"layers.0.keys": noise("f2", 2, 3, 8)}
    store(keys | {"layers.0.values": np.zeros((2, 3, 0), "f2")})
    assert contents(load_file(export())) == contents(keys)


@pytest.mark.parametrize(
    ("key", "value", "is_adapter"),
    [
        ("adapter_path", "pirate", True),
        ("useLoRA", "true", True),
        ("peft", "é" * 3000, True),
        ("adapter_path", "None", False),
        ("exploration", "1", False),
        ("kv_lora_rank", "512", False),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_cache_of_an_adapter_is_not_offered_to_the_plain_model(key, value, is_adapter):
    save_file({"layers.0.keys": noise("f2", 1, 3, 2), "tokens": np.arange(3)}, "in", {key: value})
    on_chat("import", "in", "--model", "tiny")
    found = kvkeep("match", "store", "--model", "tiny", text="[0, 1, 2]")
    assert found["tokens"] == (0 if is_adapter else 3)
    kind = "field" if is_adapter else "note"
    assert metadata_of(export())[f"kvkeep.{kind}.file.{key}"] == value[:2048]
