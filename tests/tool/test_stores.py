"""What the commands do to directories that are, and are not, stores."""

import struct

import pytest

from harness import line, refused
from lmdb_file import VERSION_AT, LmdbFile

READERS = ["ls", "show", "show chat", "dump chat", "verify", "export chat out"]
EDITORS = ["trim chat --keep 1", "rm chat", "rename chat other"]


def files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("words", READERS + EDITORS)
def test_only_append_and_import_create_a_store(store, tmp_path, words):
    command, *rest = words.split()
    assert str(store.path) in store.refused(command, *rest, cwd=tmp_path)
    store.path.mkdir()
    refused(command, store.path, *rest, cwd=tmp_path)
    assert files(store.path) == {}


def test_reading_changes_nothing(chat, tmp_path):
    data = chat.path / "data.mdb"
    before = data.read_bytes(), data.stat().st_mtime_ns
    for words in READERS:
        chat.ok(*words.split(), cwd=tmp_path)
    assert (data.read_bytes(), data.stat().st_mtime_ns) == before


@pytest.mark.parametrize("name", ["notes.txt", "data.mdb"])
@pytest.mark.parametrize("words", ["ls", "append s"])
def test_directory_that_holds_something_else_is_left_alone(store, name, words):
    store.path.mkdir()
    (store.path / name).write_text("mine" * 5000)
    before = files(store.path)
    command, *rest = words.split()
    assert str(store.path) in refused(command, store.path, *rest, stdin=line([1]))
    assert files(store.path) == before


def refusal_of_every_command(store, directory):
    before = store.data()
    messages = set()
    for words in [*READERS, *EDITORS, "verify --repair", "verify --repair --into new"]:
        command, *rest = words.split()
        messages.add(refused(command, store.path, *rest, cwd=directory))
    assert store.data() == before
    (message,) = messages
    return message


def test_newer_format_is_refused_naming_both_versions(chat, tmp_path):
    version = chat.json("show")["format_version"]
    with chat.edit() as data:
        record = LmdbFile(data).find("heads", b"store")[1].value
        struct.pack_into("=I", data, record + 12, version + 1)
    message = refusal_of_every_command(chat, tmp_path)
    assert f"format version {version + 1}" in message
    assert f"up to version {version}; upgrade" in message


@pytest.mark.parametrize("longer_header", [0, 8])
def test_file_of_an_incompatible_lmdb_is_refused_with_a_way_to_move_it(
    chat, tmp_path, longer_header
):
    """LMDB 1.0 has another data version, and 8 more bytes in a page's header."""
    with chat.edit() as data:
        struct.pack_into("=I", data, VERSION_AT, 3)
        data[8:8] = bytes(longer_header)
    message = refusal_of_every_command(chat, tmp_path)
    assert "incompatible LMDB" in message
    assert "export its sessions" in message


def test_path_that_cannot_be_a_store_is_named(tmp_path):
    (tmp_path / "file").write_text("mine")
    for path in (tmp_path / "file", tmp_path / "file" / "store", tmp_path / "absent" / "store"):
        assert str(path) in refused("append", path, "s", stdin=line([1]))
    assert files(tmp_path) == {"file": b"mine"}
