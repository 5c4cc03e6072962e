"""import and export. The file format itself is tested in tests/formats."""

import json
import stat
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file

from harness import Store, command_line, file_size_limit, line


def test_file_comes_back_as_it_went_in(store, cache_file, layers, tmp_path):
    change = store.json("import", "s", cache_file(layers), "--model", "m")
    assert list(change) == ["seq_len", "evicted_count", "position", "revision", "dropped_sessions"]
    assert (change["seq_len"], store.json("ls")[0]["model"]) == (5, "m")
    out = tmp_path / "out.safetensors"
    assert store.json("export", "s", out, "--format", "safetensors")["bytes"] == out.stat().st_size
    exported = load_file(out)
    assert all(np.array_equal(exported[name], tensor) for name, tensor in layers.items())


@pytest.mark.parametrize("mode", [[], ["--stream"]], ids=["whole", "stream"])
def test_appended_ids_and_positions_survive_a_round_trip(store, tmp_path, mode):
    steps = "".join(line([p], token=100 + p) for p in range(10))
    store.ok("append", "s", "--window", 3, "--sinks", 1, *mode, stdin=steps)
    assert ": 4 tokens, " in store.ok("export", "s", tmp_path / "out")
    assert load_file(tmp_path / "out")["tokens"].tolist() == [100, 107, 108, 109]
    store.ok("import", "copy", tmp_path / "out")
    assert store.json("dump", "copy") == store.json("dump", "s")


def test_longer_file_extends_and_another_needs_replace(store, cache_file, layers):
    store.ok("import", "s", cache_file({name: rows[:, :2] for name, rows in layers.items()}))
    assert store.json("import", "s", cache_file(layers))["position"] == 5
    other = cache_file({"layers.0.keys": np.ones((1, 1, 1))})
    assert "replace" in store.refused("import", "s", other)
    store.ok("import", "s", other, "--replace")
    assert store.json("dump", "s")["keys"] == [[1]]


def test_import_reads_a_file_on_standard_input(store, cache_file, layers):
    with cache_file(layers).open("rb") as file:
        output = subprocess.check_output(
            command_line("import", store.path, "s", "-", "--json"), stdin=file
        )
    assert json.loads(output)["seq_len"] == 5


def test_bad_file_or_name_creates_no_store(store, cache_file, layers, tmp_path):
    assert "absent" in store.refused("import", "s", tmp_path / "absent")
    path = cache_file(layers)
    assert "empty" in store.refused("import", "", path)
    path.write_bytes(path.read_bytes()[:-1])
    assert "truncated" in store.refused("import", "s", path)
    path.write_text(line([1]))
    assert "safetensors" in store.refused("import", "s", path)
    uneven = cache_file(layers | {"layers.2.values": layers["layers.2.values"][:, :4]})
    assert "layers.2.values" in store.refused("import", "s", uneven)


@pytest.mark.parametrize(("flags", "mode"), [([], 0o600), (["--mode", "644"], 0o644)])
def test_export_is_private_unless_a_mode_is_given(chat, tmp_path, flags, mode):
    chat.ok("export", "chat", tmp_path / "out", *flags)
    assert stat.S_IMODE((tmp_path / "out").stat().st_mode) == mode


def test_export_to_a_missing_directory_is_refused(chat, tmp_path):
    assert "No such file" in chat.refused("export", "chat", tmp_path / "absent" / "out")


def test_export_cannot_overwrite_the_store(chat):
    assert "store" in chat.refused("export", "chat", chat.path / "data.mdb")


def test_export_to_a_full_disk_leaves_the_old_file(store, tmp_path):
    store.ok("append", "s", stdin=line([1] * 100000))
    out = tmp_path / "exports" / "out"
    out.parent.mkdir()
    out.write_text("old")
    assert "size limit" in store.refused("export", "s", out, preexec_fn=file_size_limit(1 << 20))
    assert (list(out.parent.iterdir()), out.read_text()) == ([out], "old")


def test_import_under_another_model_creates_no_store(chat, tmp_path):
    chat.ok("export", "chat", tmp_path / "file")
    missing = Store(tmp_path / "missing")
    assert '"tiny"' in missing.refused("import", "s", tmp_path / "file", "--model", "other")


def test_import_under_another_scope_creates_no_store(store, tmp_path):
    store.ok("append", "chat", "--scope", "ours", stdin=line([1]))
    store.ok("export", "chat", tmp_path / "file")
    missing = Store(tmp_path / "missing")
    assert "scope" in missing.refused("import", "s", tmp_path / "file", "--scope", "theirs")


@pytest.mark.parametrize(
    ("start", "kind"),
    [
        (b"GGUF\3", "GGUF model"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"\x28\xb5\x2f\xfd", "zstd"),
        (b"PK\3\4", "torch.save"),
        (b"\x93NUMPY\1", "NumPy"),
    ],
)
def test_foreign_file_is_called_what_it_is(store, tmp_path, start, kind):
    (tmp_path / "file").write_bytes(start + bytes(100))
    assert kind in store.refused("import", "s", tmp_path / "file")
