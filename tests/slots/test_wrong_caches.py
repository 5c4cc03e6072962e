"""Slots whose rows are not what their tokens would give, and windows that fall short."""

import json
import shutil
from pathlib import Path

import pytest

from programs import (
    VERSION,
    chat,
    export_slot,
    kvkeep,
    model_path,
    refused,
    reuses_window,
    saved_turns,
    serve,
    tokens,
    tokens_in,
)

SAMPLES = Path(__file__).with_name("samples")
QUESTION = "What is the tallest mountain of them all, and who climbed it first?"
ASKED = f"<|im_start|>user\n{QUESTION}<|im_end|>\n"
EXACT = ["--flash-attn", "off"]
QUANTISED = ["--flash-attn", "on", "--cache-type-k", "q8_0", "--cache-type-v", "q8_0"]


@pytest.fixture
def old_store(store):
    """As release 0.1 wrote it: a chat with gemma3, and an import of 0.1-quantised.bin."""
    store.mkdir()
    shutil.copyfile(SAMPLES / "0.1.mdb", store / "data.mdb")
    return store


def match(store, session, ids, tmp_path):
    model = kvkeep("show", store, session)
    fields = [f"--field={key}={value}" for key, value in model["model_fields"].items()]
    (tmp_path / "ids.json").write_text(json.dumps(ids))
    return kvkeep("match", store, "--model", model["model"], *fields, tmp_path / "ids.json")


def assert_never_from_a_short_window(store, tmp_path):
    slot = tmp_path / "out.bin"
    said = tokens_in(export_slot(store, "chat", slot, "--slot-version", VERSION, *EXACT))
    prompts = [said, said[:-1], [*said[:-1], 7], [*said[:-2], 7], said[:-5], [*said, 7]]
    with serve("gemma3", tmp_path, "--ctx-checkpoints", 0, *EXACT) as server:
        for prompt in prompts:
            server.post("/slots/0?action=erase")
            expected, _ = server.chances(prompt)
            server.restore(slot)
            actual, cached = server.chances(prompt)
            assert actual == pytest.approx(expected, abs=0.02), (len(prompt), cached)
    assert cached == (len(said) if reuses_window(store) else 0)


def test_server_never_computes_from_a_short_window_of_a_chat(store, tmp_path):
    chat("gemma3", store, QUESTION)
    assert_never_from_a_short_window(store, tmp_path)


def test_nor_from_one_of_an_earlier_release(old_store, tmp_path):
    assert_never_from_a_short_window(old_store, tmp_path)


def test_slot_of_an_earlier_release_comes_back(old_store, tmp_path):
    slot = SAMPLES / "0.1-quantised.bin"
    assert export_slot(old_store, "slot", tmp_path / "out.bin") == slot.read_bytes()
    assert kvkeep("import", old_store, "slot", slot)["position"] == 6
    flags = ["--format", "llama-slot", "--slot-version", 4]
    assert "rotated" in refused("export", old_store, "slot", tmp_path / "out.bin", *flags)


@pytest.mark.parametrize("slots", [[], ["--parallel", 1]])
def test_context_shift_is_inexact_from_what_it_kept(slots, store, tmp_path):
    flags = ["--ctx-size", 256, "--context-shift", "--keep", 20, *slots]
    gguf = ["--gguf", model_path("llama")]
    with serve("llama", tmp_path, *flags) as server:
        server.complete(tokens(240), predict=30)
        kvkeep("import", store, "shifted", server.save("saved.bin"), *gguf)
        export_slot(store, "shifted", tmp_path / "out.bin")
        server.restore(tmp_path / "out.bin")
        kvkeep("import", store, "again", server.save("saved.bin"), *gguf)
    for session in ("shifted", "again"):
        assert kvkeep("show", store, session)["inexact_from"] == 20
    listed = tokens_in(export_slot(store, "again", tmp_path / "out.bin", "--slot-version", 2))
    assert listed[:20] == tokens(20) != listed[20:40] != tokens(40)[20:]
    assert match(store, "again", listed, tmp_path)["tokens"] == 20


def test_moved_chunks_are_inexact(store, tmp_path):
    with serve("llama", tmp_path, "--cache-reuse", 8) as server:
        [(_, said)] = saved_turns(server, [80])
        assert server.complete(said[:10] + said[30:70] + [7])[1] == 50
        kvkeep("import", store, "moved", server.save("saved.bin"))
    assert kvkeep("show", store, "moved")["inexact_from"] == 10


def test_chat_does_not_reuse_a_slot_computed_under_lora(store, tmp_path):
    alone = chat("llama", tmp_path / "other", QUESTION)
    with serve("llama", tmp_path, "--lora", model_path("lora")) as server:
        server.complete(ASKED, predict=1)
        kvkeep("import", store, "server", server.save("saved.bin"), "--gguf", model_path("llama"))
    answered = chat("llama", store, QUESTION)
    assert (answered["reused_tokens"], answered["answer"]) == (0, alone["answer"])


def test_probe_of_a_chat_does_not_cover_what_a_server_added(store, tmp_path):
    chat("llama", store, QUESTION)
    said = tokens_in(export_slot(store, "chat", tmp_path / "out.bin"))
    assert "kvkeep.probe" in kvkeep("show", store, "chat")["model_notes"]
    with serve("llama", tmp_path) as server:
        server.restore(tmp_path / "out.bin")
        assert server.complete(said + tokens(20))[1] == len(said)
        kvkeep("import", store, "chat", server.save("saved.bin"), "--gguf", model_path("llama"))
    assert "kvkeep.probe" not in kvkeep("show", store, "chat")["model_notes"]


def test_rotation_that_a_slot_states_is_part_of_its_model(store, tmp_path):
    for disabled in "01":
        with serve("llama", tmp_path, *QUANTISED, LLAMA_ATTN_ROT_DISABLE=disabled) as server:
            [(saved, _)] = saved_turns(server, [20])
        kvkeep("import", store, disabled, saved)
    rotations = [kvkeep("show", store, name)["model_fields"]["rotation"] for name in "01"]
    stated = ["64/64, window 0/0, indexer 0/0", "none"]
    assert rotations == (stated if VERSION >= 4 else ["unknown"] * 2)
