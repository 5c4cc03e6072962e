"""The real safetensors package reads what kvkeep writes, and the reverse."""

import json

import numpy as np
import pytest
from safetensors import deserialize, safe_open
from safetensors.numpy import load_file, save_file

from running import contents, noise, run, store

NUMPY_DTYPES = ["f8", "f4", "f2", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]


def kvkeep(*arguments, text=""):
    return json.loads(run(*arguments, "--json", text=text).stdout)


def export():
    run("export", "store", "chat", "out.safetensors")
    return "out.safetensors"


def metadata_of(path):
    with safe_open(path, "numpy") as file:
        return file.metadata()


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
    """A file with every part, as docs/safetensors.md describes it."""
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
