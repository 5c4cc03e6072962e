"""Files that llama.cpp's own programs wrote go in, and come out fit for a server."""

import pytest

from programs import (
    FIVE,
    VERSION,
    export_slot,
    is_same_slot,
    kvkeep,
    model_path,
    refused,
    saved_turns,
    serve,
    tokens,
    write_prompt_cache,
)

QUANTISED = ["--flash-attn", "on", "--cache-type-k", "q8_0", "--cache-type-v"]
SERVERS = [
    *[(model, ["--flash-attn", flash]) for model in FIVE for flash in ("on", "off")],
    ("qwen2vl", []),
    ("lfm2", []),
    ("llama", [*QUANTISED, "q4_0"]),
    ("llama", [*QUANTISED, "q5_1"]),
    ("gemma3", ["--parallel", 3]),
    ("jamba", ["--parallel", 3]),
]
if VERSION >= 4:
    SERVERS += [
        ("llama", ["--flash-attn", "on", "--cache-type-k", "f8_e4m3", "--cache-type-v", "f8_e4m3"]),
        ("llama", ["--model-draft", model_path("llama-other"), "--spec-type", "draft-simple"]),
    ]


@pytest.mark.parametrize(("model", "flags"), SERVERS)
def test_each_save_extends_the_session_and_comes_back_exactly(model, flags, store, tmp_path):
    sessions = {"bare": [], "named": ["--gguf", model_path(model)]}
    births = set()
    with serve(model, tmp_path, *flags) as server:
        for saved, said in saved_turns(server, [20, 80, 40], slot=1):
            for session, gguf in sessions.items():
                assert kvkeep("import", store, session, saved, *gguf)["position"] == len(said) - 1
                exported = export_slot(store, session, tmp_path / "out.bin")
                # With its model, an import drops the rows that version 2 has before a window.
                if gguf and VERSION == 2 and model in ("gemma3", "lfm2"):
                    assert len(exported) < saved.stat().st_size
                else:
                    assert is_same_slot(exported, saved.read_bytes())
            births.add(kvkeep("show", store, "named")["created_ms"])
    assert kvkeep("verify", store)["ok"]
    assert len(births) == 1


@pytest.mark.parametrize("model", [*FIVE, "real"])
def test_new_server_takes_an_exported_slot_for_cached(model, store, tmp_path):
    with serve(model, tmp_path) as server:
        [(saved, said)] = saved_turns(server, [40])
        expected, _ = server.complete(said + tokens(3))
    kvkeep("import", store, "chat", saved, "--gguf", model_path(model))
    export_slot(store, "chat", tmp_path / "out.bin")
    with serve(model, tmp_path) as server:
        assert server.restore(tmp_path / "out.bin") == 43
        assert server.complete(said + tokens(3)) == (expected, 43)


@pytest.mark.parametrize(
    ("model", "cached"),
    [
        ("llama", 30),
        ("gemma3", 30 if VERSION == 2 else 0),  # later servers save only the window
        ("deepseek2", 30),
        ("mamba", 0),
        ("jamba", 0),
    ],
)
def test_server_reuses_part_of_a_slot_unless_it_is_recurrent(model, cached, store, tmp_path):
    with serve(model, tmp_path) as server:
        [(saved, said)] = saved_turns(server, [40])
    kvkeep("import", store, "chat", saved)
    export_slot(store, "chat", tmp_path / "out.bin")
    with serve(model, tmp_path) as server:
        server.restore(tmp_path / "out.bin")
        assert server.complete([*said[:30], 7, 8])[1] == cached


@pytest.mark.parametrize("flash", ["on", "off"])
@pytest.mark.parametrize("lengths", [[30, 300, 300, 300], [30, 900, 60], [900, 60, 600]])
def test_window_that_has_wrapped_is_put_in_order(lengths, flash, store, tmp_path):
    flags = ["--flash-attn", flash, "--ubatch-size", 384]
    with serve("gemma3", tmp_path, *flags) as server:
        for turn in saved_turns(server, lengths):
            saved, said = turn
            kvkeep("import", store, "chat", saved, "--gguf", model_path("gemma3"))
        expected, _ = server.complete(said + tokens(3))
    exported = export_slot(store, "chat", tmp_path / "out.bin")
    assert VERSION > 2 or exported != saved.read_bytes()
    kvkeep("import", store, "chat", tmp_path / "out.bin", "--gguf", model_path("gemma3"))
    with serve("gemma3", tmp_path, *flags) as server:
        server.restore(tmp_path / "out.bin")
        assert server.complete(said + tokens(3)) == (expected, len(said) - 1)


@pytest.mark.parametrize("model", ["llama", "deepseek2", "jamba"])
def test_export_suits_a_server_with_other_settings(model, store, tmp_path):
    with serve(model, tmp_path, "--flash-attn", "on") as server:
        [(saved, said)] = saved_turns(server, [40])
        expected, _ = server.complete(said + tokens(3))
    kvkeep("import", store, "chat", saved)
    export_slot(store, "chat", tmp_path / "out.bin", "--flash-attn", "off", "--streams", 2)
    with serve(model, tmp_path, "--flash-attn", "off", "--parallel", 2) as server:
        server.restore(tmp_path / "out.bin", slot=1)
        assert server.complete(said + tokens(3), slot=1) == (expected, 43)


@pytest.mark.parametrize("model", FIVE)
def test_prompt_cache_becomes_a_slot(model, store, tmp_path):
    prompt = "Say something about the weather in the north."
    write_prompt_cache(model, tmp_path / "prompt.bin", prompt)
    held = kvkeep("import", store, "prompt", tmp_path / "prompt.bin", "--gguf", model_path(model))
    export_slot(store, "prompt", tmp_path / "out.bin")
    assert held["position"] > 30
    with serve(model, tmp_path) as server:
        expected, _ = server.complete(f"{prompt} Go on.", slot=1)
    with serve(model, tmp_path) as server:
        server.restore(tmp_path / "out.bin")
        assert server.complete(f"{prompt} Go on.") == (expected, held["position"])


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("gemma3", [["keys 2", "values 2"]] * 7),
        ("deepseek2", [["keys 1"]] * 2),
        ("jamba", [["conv", "recurrent"], ["keys 1", "values 1"]] * 2),
        ("lfm2", [["conv"], ["keys 1", "values 1"]] * 2),
    ],
)
def test_gguf_gives_layers_their_numbers_and_heads(model, expected, store, tmp_path):
    with serve(model, tmp_path) as server:
        [(saved, _)] = saved_turns(server, [5])
    kvkeep("import", store, "chat", saved, "--gguf", model_path(model))
    assert [
        [f"{tensor['name']} {tensor['heads']}" for tensor in layer["tensors"]]
        + [state["name"] for state in layer["states"]]
        for layer in kvkeep("show", store, "chat")["layers"]
    ] == expected


def test_wrong_files_are_refused_before_a_store_is_made(store, tmp_path):
    with serve("llama", tmp_path) as server:
        assert "no tokens" in refused("import", store, "chat", server.save("empty.bin"))
        [(saved, _)] = saved_turns(server, [5])
    for gguf, cause in [
        (model_path("jamba"), "layers are not those"),
        (model_path("real"), "layers are not those"),
        (model_path("lora"), "not an adapter"),
        (saved, "not a GGUF file"),
    ]:
        assert cause in refused("import", store, "chat", saved, "--gguf", gguf)
    saved.write_bytes(saved.read_bytes()[:-100])
    assert "truncated" in refused("import", store, "chat", saved)
    assert not store.exists()


def test_other_weights_are_another_model(store, tmp_path):
    with serve("llama", tmp_path) as server:
        [(saved, _)] = saved_turns(server, [5])
    kvkeep("import", store, "chat", saved, "--gguf", model_path("llama"))
    other = model_path("llama-one-weight")
    assert '"weights"' in refused("import", store, "chat", saved, "--gguf", other)


@pytest.mark.parametrize(
    "flags",
    [
        ["--streams", 2],
        ["--flash-attn", "on"],
        ["--slot-version", 4],
        ["--format", "llama-slot", "--slot-version", 1],
        ["--format", "llama-slot", "--slot-version", 2**32 + 2],
        ["--format", "llama-slot", "--flash-attn", "auto"],
        ["--format", "llama-slot", "--streams", 2**32 + 1],
    ],
)
def test_wrong_server_flags_are_wrong_usage(flags, store, tmp_path):
    assert flags[-2] in refused("export", store, "chat", tmp_path / "out.bin", *flags, code=2)
