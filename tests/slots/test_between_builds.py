"""A conversation moves from one build of llama-server to another, whose slots differ."""

import os

import pytest

from programs import FIVE, export_slot, kvkeep, saved_turns, serve, slot_version, tokens

BUILDS = [os.environ["LLAMA_BIN"], os.environ["OTHER_LLAMA_BIN"]]


@pytest.mark.parametrize("builds", [BUILDS, BUILDS[::-1]], ids=["to the other", "from it"])
@pytest.mark.parametrize("model", [*FIVE, "qwen2vl"])
def test_export_for_another_build_goes_on_there(model, builds, store, tmp_path):
    writer, reader = builds
    assert slot_version(writer) != slot_version(reader)
    with serve(model, tmp_path, programs=writer) as server:
        [(saved, said)] = saved_turns(server, [40])
        expected, _ = server.chances(said + tokens(3))
    kvkeep("import", store, "chat", saved)
    export_slot(store, "chat", tmp_path / "out.bin", "--slot-version", slot_version(reader))
    with serve(model, tmp_path, programs=reader) as server:
        server.restore(tmp_path / "out.bin")
        assert server.chances(said + tokens(3)) == (pytest.approx(expected, abs=0.1), 43)
