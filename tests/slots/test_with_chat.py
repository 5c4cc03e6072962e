"""Conversations that move between llama-server and kvkeep-chat."""

import pytest

from programs import (
    FIVE,
    chat,
    export_slot,
    kvkeep,
    model_path,
    serve,
    tokens,
    tokens_in,
)

QUESTION = "What is the tallest mountain of them all, and who climbed it first?"


@pytest.mark.parametrize("model", FIVE)
def test_chat_resumes_an_imported_slot(model, store, tmp_path):
    alone = chat(model, tmp_path / "other", QUESTION)
    with serve(model, tmp_path) as server:
        server.complete(f"<|im_start|>user\n{QUESTION}<|im_end|>\n", predict=1)
        saved = server.save("saved.bin")
    held = kvkeep("import", store, "server", saved, "--gguf", model_path(model))["position"]
    resumed = chat(model, store, QUESTION)
    assert (resumed["reused_tokens"], resumed["answer"]) == (held, alone["answer"])
    assert chat(model, store, "And then?")["reused_tokens"] > held
    assert kvkeep("verify", store)["ok"]


@pytest.mark.parametrize("model", FIVE)
def test_server_goes_on_from_a_chat(model, store, tmp_path):
    chat(model, store, QUESTION)
    said = tokens_in(export_slot(store, "chat", tmp_path / "out.bin"))
    with serve(model, tmp_path) as server:
        expected, _ = server.complete(said + tokens(3))
    with serve(model, tmp_path) as server:
        assert server.restore(tmp_path / "out.bin") == len(said)
        assert server.complete(said + tokens(3)) == (expected, len(said))


def test_server_cannot_go_back_past_the_window_of_a_chat(store, tmp_path):
    chat("gemma3", store, QUESTION)
    edited = [*tokens_in(export_slot(store, "chat", tmp_path / "out.bin"))[:-5], 7]
    with serve("gemma3", tmp_path) as server:
        server.restore(tmp_path / "out.bin")
        assert server.complete(edited)[1] == 0
