"""llama.cpp's slot files, made here without llama.cpp. tests/slots has the real ones."""

import struct

import numpy as np
import pytest

import kvkeep

IDS = [11, 12, 13]
# Keys and values, layers, tokens, heads, head size.
ROWS = np.arange(2 * 2 * 3 * 4 * 16, dtype="<f2").reshape(2, 2, 3, 4, 16)


def words(*numbers):
    return struct.pack(f"<{len(numbers)}I", *numbers)


def text(content):
    return words(len(content), 0) + content


def slot(transposed=False, streams=1, version=2):
    parts = [b"qsgg", words(version, len(IDS), *IDS, streams, len(IDS))]
    parts += [words(position, 1, 0) for position in range(len(IDS))]
    parts += [words(transposed, 2), words(0, 0) * (version == 4)]
    parts += [words(1, 128, 0) + keys.tobytes() for keys in ROWS[0]]
    for values in ROWS[1].reshape(2, 3, 64):
        parts += [words(1, 2, 64), values.T] if transposed else [words(1, 128, 0), values]
    return b"".join(map(bytes, parts)) + words(0) * (streams - 1)


@pytest.fixture
def model(tmp_path):
    sizes = {b"block_count": 2, b"embedding_length": 64, b"attention.head_count": 4}
    parts = [b"GGUF", words(3, 1, 0, 1 + len(sizes), 0)]
    parts += [text(b"general.architecture"), words(8), text(b"llama")]
    parts += [text(b"llama." + key) + words(4, size) for key, size in sizes.items()]
    header = b"".join([*parts, text(b"weights"), words(1, 16, 0, 0, 0, 0)])
    (tmp_path / "model.gguf").write_bytes(header + bytes(-len(header) % 32 + 64))
    return tmp_path / "model.gguf"


@pytest.fixture
def session(store, model, tmp_path):
    (tmp_path / "slot").write_bytes(slot())
    store.session("chat").import_file(tmp_path / "slot", gguf=model)
    return store["chat"]


def test_the_gguf_gives_the_rows_their_heads(session):
    layer = session.read("numpy", order="tokens")[1]
    assert np.array_equal([layer["keys"], layer["values"]], ROWS[:, 1])
    assert session.ids() == IDS


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, slot()),
        ({"flash_attention": True, "streams": 3}, slot(streams=3)),
        ({"flash_attention": False}, slot(transposed=True)),
        ({"slot_version": 4}, slot(version=4)),
    ],
    ids=["same", "streams", "transposed", "version"],
)
def test_a_slot_is_exported_for_the_server_described(session, tmp_path, options, expected):
    session.export(tmp_path / "out", "llama-slot", **options)
    assert (tmp_path / "out").read_bytes() == expected


def test_a_missing_gguf_imports_nothing(session, tmp_path):
    with pytest.raises(kvkeep.NotFoundError, match="nowhere"):
        session.store.session("other").import_file(tmp_path / "slot", gguf=tmp_path / "nowhere")
    assert list(session.store) == ["chat"]
