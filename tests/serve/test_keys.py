"""Clients with different API keys share nothing, in the store or in a slot, unless told."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from harness import Server, kvkeep, model_path, text, tokens
from turns import empty_slots, last, turns

KEYS = ["--api-key", "first-key,second-key"]


@pytest.fixture(scope="module", params=["1", "2"])
def server(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Server]:
    store = tmp_path_factory.mktemp("keys") / "store"
    flags = [*KEYS, "--parallel", request.param]
    with Server("llama-narrow", *flags, store=store, key="first-key") as running:
        yield running


def ask(server: Server, key: str | None, path: str, body: object) -> Any:
    answer = server.request("POST", path, body, {"Authorization": f"Bearer {key}"} if key else {})
    assert answer.status == 200, answer.body
    return answer.json()


def cached(server: Server, key: str | None, prompt: object, **more: object) -> int:
    body = {"prompt": prompt, "n_predict": 2, "temperature": 0}
    answer = ask(server, key, "/completion", body | more)
    return int((answer[0] if isinstance(answer, list) else answer)["timings"]["cache_n"])


def test_each_key_reuses_only_its_own(server: Server) -> None:
    prompt = tokens(100, 1)
    assert [cached(server, key, prompt) for key in ["first-key", "second-key"] * 2] == [
        0,
        0,
        99,
        99,
    ]
    prompt = tokens(100, 2)
    cached(server, "first-key", prompt)
    empty_slots(server)
    assert [cached(server, key, prompt) for key in ["second-key", "first-key"]] == [0, 99]


def test_request_that_is_not_cached_neither_sees_nor_leaves_anything(server: Server) -> None:
    prompt = tokens(100, 3)
    cached(server, "first-key", prompt)
    assert cached(server, "second-key", [prompt, tokens(100, 4)]) == 0
    assert cached(server, "first-key", tokens(100, 4)) == 0
    assert cached(server, "first-key", prompt) == 99


def test_messages_are_not_drawn_to_another_keys_slot(server: Server) -> None:
    body = {"messages": [{"role": "user", "content": text(100)}], "max_tokens": 2}
    for key in ["first-key", "second-key"]:
        assert server.request("POST", "/v1/messages", body, {"X-Api-Key": key}).status == 200
        assert last(server).reused == 0
        slots = server.request("GET", "/slots").json()
        assert max(slots, key=lambda slot: slot.get("id_task", -1))["id"] == last(server).slot
    for key in ["first-key", "second-key"]:
        empty_slots(server)
        ask(server, key, "/v1/chat/completions", body)
        assert last(server).computed == 1


@pytest.mark.parametrize("length", [0, 5, 9000])
def test_refused_key_moves_no_slot(server: Server, length: int) -> None:
    """The server refuses the longest before it looks at it."""
    headers = {"Authorization": "Bearer " + "x" * length} if length else {}
    status = 400 if length > 8192 else 401
    prompt = tokens(100, 5 + length)
    cached(server, "first-key", prompt)
    before = len(turns(server))
    for body in [{"prompt": tokens(100, 1)}, {"prompt": [prompt, prompt]}]:
        assert server.request("POST", "/completion", body, headers).status == status
    cached(server, "first-key", prompt)
    assert [(turn.reused, turn.restored) for turn in turns(server)[before:]] == [(99, 0)]


def test_scope_is_a_digest_and_no_key_is_the_empty_one(store: Path) -> None:
    with Server("llama-narrow", store=store) as running:
        assert [cached(running, key, tokens(100)) for key in [None, "abc", None]] == [0, 0, 99]
        assert running.interrupt() == 0
    scope = "key-ba7816bf8f01cfea414140de5dae2223"  # the SHA-256 of "abc" begins so
    assert (len(kvkeep("ls", store)), len(kvkeep("ls", store, "--scope", scope))) == (2, 1)


def test_first_prompt_of_a_key_is_explained(store: Path) -> None:
    with Server("llama-narrow", store=store) as running:
        cached(running, "one", tokens(100))
        running.lines("stored slot", 1)
        cached(running, "other", tokens(100))
        assert "nothing is stored yet for this model" in last(running).why


def test_keys_can_be_told_to_share(store: Path) -> None:
    with Server("llama-narrow", *KEYS, store=store, options=["--share-keys"]) as running:
        assert [cached(running, key, tokens(100)) for key in ["first-key", "second-key"]] == [0, 99]


def test_keys_stay_apart_where_a_slot_may_not_be_erased(store: Path) -> None:
    flags = ["--mmproj", model_path("projector"), "--parallel", "1"]
    with Server("llama-narrow", *flags, store=store) as running:
        assert [cached(running, key, tokens(100)) for key in ["a", "a", "b"]] == [0, 99, 0]
