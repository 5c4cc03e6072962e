"""What the proxy stores, and that a server goes on from it as from its own cache."""

import re
from pathlib import Path

import pytest

from harness import EXACT, FIVE, Server, kvkeep, model_path, slot_version, tokens
from keeping import Turn, restart, sessions, turn


def assert_as_bare(model: str, turns: list[Turn], *flags: object) -> None:
    """One row less in a window would move the chances by 0.08 or more."""
    with Server(model, *EXACT, *flags) as bare:
        for one in turns:
            computed = turn(bare, one.said[:-4], cache_prompt=False)
            assert one.said == computed.said
            assert one.chances == pytest.approx(computed.chances, abs=0.01)


@pytest.mark.parametrize("model", [*FIVE, "lfm2", "qwen2vl"])
def test_conversation_is_one_session_that_any_server_continues(store: Path, model: str) -> None:
    """The first turn is shorter than a window. Each server has other streams, or another V."""
    turns: list[Turn] = []
    said: list[int] = []
    for flags in [[], ["--parallel", 3, "--flash-attn", "on"], ["--parallel", 1]]:
        with Server(model, *EXACT, *flags, store=store) as server:
            for length in [6, 50]:
                turns.append(turn(server, said + tokens(length, len(said))))
                assert turns[-1].reused == max(len(said) - 1, 0)
                said = turns[-1].said
            assert server.stop() == 0
    assert [entry["position"] for entry in kvkeep("ls", store)] == [len(said) - 1]
    assert_as_bare(model, turns)


@pytest.mark.parametrize("model", ["llama", "gemma3", "jamba"])
def test_slots_that_share_one_cache_are_all_stored(store: Path, model: str) -> None:
    """Slot 0 begins anew each time, and the others take its cells, before their older ones."""
    with Server(model, *EXACT, "--ubatch-size", 32, store=store) as server:
        said = [[40 + chat] for chat in range(4)]
        for seed in range(3):
            said[0] = [44 + seed, *tokens(120 - 60 * seed)]
            for slot, chat in enumerate(said):
                said[slot] = turn(server, chat + tokens(30, seed), id_slot=slot).said
        restart(server)
        turns = [turn(server, [*chat, 50]) for chat in said]
    assert [one.restored for one in turns] == [len(chat) - 1 for chat in said]
    assert_as_bare(model, turns)


def test_turns_write_only_what_is_new_and_share_the_rest(store: Path) -> None:
    row = 2 * 2 * 128 * 2  # layers, K and V, elements, bytes
    common = tokens(1000)
    with Server("llama", "--parallel", 1, store=store) as server:
        turn(server, [*common, 40])
        restart(server)
        before = kvkeep("show", store)
        assert before["live_bytes"] > 1000 * row
        for chat in range(41, 44):
            assert turn(server, [*common, chat, *tokens(20)]).reused == 1000
        server.stop()
        assert [re.findall(r"(\d+) of them new", line) for line in server.lines("stored slot")] == [
            ["24"]
        ] * 3
    assert kvkeep("show", store)["live_bytes"] - before["live_bytes"] < 200 * row


def test_system_prompt_outlasts_more_turns_than_a_session_has_checkpoints(store: Path) -> None:
    """Under this budget, those are fewer than usual."""
    system = [{"role": "system", "content": "x" * 200}]

    def ask(server: Server, messages: list[dict[str, str]]) -> dict[str, str]:
        answer = server.post("/v1/chat/completions", messages=messages, max_tokens=1, temperature=0)
        return {"role": "assistant", "content": answer["choices"][0]["message"]["content"]}

    with Server("mamba", "--parallel", 1, store=store, options=["--budget", "1M"]) as server:
        messages = [*system]
        for number in range(20):
            messages.append({"role": "user", "content": f"<b>{number}"})
            messages.append(ask(server, messages))
        restart(server)
        ask(server, [*system, {"role": "user", "content": "another"}])
        (line,) = server.lines("from the store", 1)
    assert int(re.findall(r"\((\d+) from", line)[0]) >= 200
    longest = max(sessions(store), key=lambda session: session["position"])
    assert 8 < len(longest["checkpoints"]) < 20
    assert "<b>0" in longest["metadata"]["label"]


@pytest.mark.parametrize("model", ["llama", "gemma3"])
def test_only_the_front_before_a_shift_is_stored(store: Path, model: str) -> None:
    """Its tokens repeat, so those that the shift moves look as if they had stayed."""
    flags = [*EXACT, "--parallel", 1, "--ctx-size", 256, "--context-shift"]
    with Server(model, *flags, store=store) as server:
        answer = server.complete([50] * 250, 20, n_keep=40)
        assert answer["truncated"]
        restart(server)
        again = turn(server, [50] * (answer["tokens_cached"] - 19) + answer["tokens"])
    # A release saves no more of a window than its end.
    assert again.restored == (0 if model == "gemma3" and slot_version() > 2 else 40)
    assert_as_bare(model, [again])


def test_rows_that_a_cache_reuse_has_moved_are_not_stored(store: Path) -> None:
    front, dropped, rest = tokens(30, 1), [120] * 40, tokens(100, 2)
    with Server("llama", *EXACT, "--parallel", 1, "--cache-reuse", 16, store=store) as server:
        turn(server, front + dropped + rest)
        moved = server.complete([*front, *rest, 41])
        assert moved["timings"]["cache_n"] > 100
        said = [*front, *rest, 41, *moved["tokens"]]
        said = turn(server, [*said, 42]).said
        restart(server)
        again = turn(server, [*said, 43])
    assert again.restored >= len(front)
    assert_as_bare("llama", [again])


def test_full_windows_are_stored_whole_or_not_at_all(store: Path) -> None:
    prompt = tokens(100)
    with Server("gemma3", *EXACT, "--swa-full", "--parallel", 1, store=store) as server:
        server.complete(prompt)
        restart(server)
        if slot_version() > 2:
            server.complete(prompt)
            assert server.lines("with --swa-full", 1)
            assert kvkeep("ls", store) == []
            return
        turns = [turn(server, [*prompt[:length], 120]) for length in (70, 30)]
    assert [one.reused for one in turns] == [70, 30]
    assert_as_bare("gemma3", turns)


def test_window_that_an_override_widens_is_kept(store: Path) -> None:
    wider = ["--override-kv", "gemma3.attention.sliding_window=int:40"]
    with Server("gemma3", *EXACT, *wider, store=store) as server:
        said = turn(server, tokens(100)).said
        restart(server)
        again = turn(server, [*said, 41])
    assert again.restored == len(said) - 1
    assert_as_bare("gemma3", [again], *wider)


def test_draft_model_is_no_part_of_what_is_stored(store: Path) -> None:
    draft = ["--model-draft", model_path("llama-one-weight"), "--spec-type", "draft-simple"]
    with Server("llama", *EXACT, *draft, "--parallel", 1, store=store) as server:
        prompt = tokens(60)
        server.complete(prompt)
        restart(server)
        answer = server.complete([*prompt, 41], 12)
        assert answer["timings"]["cache_n"] == 60
    with Server("llama", *EXACT, store=store) as server:
        plain = turn(server, [*prompt, 41], 12)
    assert plain.restored == 60
    assert plain.said[61:] == answer["tokens"]


def test_budget_keeps_the_front_of_a_prompt_that_is_too_long(store: Path) -> None:
    prompt = tokens(1500)
    with Server("llama", *EXACT, store=store, options=["--budget", "2M"]) as server:
        turn(server, prompt)
        restart(server)
        assert 300 < turn(server, prompt).restored < 1024
    assert kvkeep("show", store)["live_bytes"] <= 2 << 20
