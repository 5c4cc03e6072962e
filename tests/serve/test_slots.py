"""Which slot a request gets, when slots are saved, and what the server does behind our back."""

import json
import resource
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import gguf
import numpy
import pytest

from harness import EXACT, Server, kvkeep, model_path, run, text, tokens, until
from keeping import restart
from turns import assert_as_computed, assert_same, empty_slots, endless, faults, last, turns

SMALL_SHIFTING = [*EXACT, "--context-shift", "--parallel", "2", "--ctx-size", "1024"]


@pytest.fixture(scope="module")
def two(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    """Two slots of 512 tokens."""
    store = tmp_path_factory.mktemp("slots") / "store"
    with Server("llama-narrow", *SMALL_SHIFTING, store=store) as server:
        yield server
        assert faults(server) == 0


def continued(server: Server, prompt: list[int], **more: Any) -> list[int]:
    """The prompt of a conversation's next turn. All but its last 11 tokens have been computed."""
    return prompt + list(server.complete(prompt, **more)["tokens"]) + tokens(10, len(prompt))


def activated_adapter(path: Path, invocation: list[int]) -> Path:
    """For the model "gemma3"."""
    model = gguf.GGUFReader(model_path("gemma3"))
    (changed,) = [one for one in model.tensors if one.name == "blk.0.attn_v.weight"]
    writer = gguf.GGUFWriter(path, "gemma3")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 8)
    kinds = gguf.GGUFValueType
    writer.add_key_value("adapter.alora.invocation_tokens", invocation, kinds.ARRAY, kinds.UINT32)
    rows, columns = changed.data.shape
    for part, shape in [("a", (8, columns)), ("b", (rows, 8))]:
        numbers = numpy.random.default_rng(0).normal(0, 0.3, shape).astype("f")
        writer.add_tensor(f"{changed.name}.lora_{part}", numbers)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_side_requests_leave_a_chat_in_its_slot(two: Server) -> None:
    empty_slots(two)
    chat = continued(two, tokens(300, 1))
    home = last(two).slot
    for seed in range(3):
        two.complete(chat[:40] + tokens(5, seed))
        assert (last(two).slot, last(two).reused) == (1 - home, 40)
    two.complete(chat)
    assert (last(two).slot, last(two).restored, last(two).computed) == (home, 0, 11)


def test_three_chats_take_turns_at_two_slots_and_lose_nothing(two: Server) -> None:
    chats = [continued(two, tokens(100, seed)) for seed in range(10, 13)]
    for _ in range(4):
        for i, chat in enumerate(chats):
            chats[i] = continued(two, chat)
            assert last(two).computed == 11
    assert_as_computed(two, chats[0])


def test_edit_finds_turns_that_were_forwarded_at_once(two: Server) -> None:
    chat = tokens(50, 14)
    for _ in range(8):
        chat = continued(two, chat)
    two.complete([*chat[:130], 30])
    assert last(two).reused == 130


def test_slot_that_is_behind_the_store_is_restored(two: Server) -> None:
    start = tokens(100, 15)
    chat = continued(two, continued(two, start + tokens(100, 16)))
    empty_slots(two)
    two.complete(start)
    two.complete(chat)
    assert last(two).computed == 11


def test_slots_work_at_once(two: Server) -> None:
    with endless(two, 20):
        chat = continued(two, tokens(100, 21))
        two.complete(chat)
        assert last(two).computed == 11


def test_requests_wait_their_turn_and_one_that_leaves_is_never_sent(two: Server) -> None:
    def send(length: int) -> HTTPConnection:
        link = two.send("POST", "/completion", {"prompt": tokens(length, length), "n_predict": 1})
        # Each of these is a longer way than that into the queue.
        for _ in range(20):
            assert two.request("GET", "/slots").status == 200
        return link

    with endless(two, 22):
        with endless(two, 23):
            before = len(turns(two))
            links = [send(length) for length in [61, 62, 63, 64]]
            links.pop(1).close()
        for link in links:
            with closing(link):
                assert link.getresponse().status == 200
        assert [turn.prompt for turn in turns(two)[before:]] == [40, 61, 63, 64]


@pytest.mark.parametrize("body", [b'{"messages": [', b'{"messages": 1}'])
def test_malformed_request_does_not_wait_for_a_slot(two: Server, body: bytes) -> None:
    with endless(two, 24), endless(two, 25):
        assert two.request("POST", "/v1/chat/completions", body).status >= 400


@pytest.mark.parametrize("keep", [0, 30, -1])
def test_shifted_context_is_never_offered(two: Server, keep: int) -> None:
    # Where all tokens are alike, the ids cannot show the shift.
    prompt = [70 + keep] * 480
    answer = two.complete(prompt, 60, n_keep=keep, n_discard=8, logit_bias=[[70 + keep, 100]])
    assert answer["truncated"]
    turn = assert_as_computed(two, prompt + prompt[:20])
    assert turn.reused == (480 if keep < 0 else keep)


def test_moved_chunks_are_never_offered(two: Server) -> None:
    front, back = tokens(50, 30), tokens(100, 31)
    two.complete(front + tokens(50, 32) + back, id_slot=0)
    moved = front + back + tokens(10, 33)
    chat = continued(two, moved, id_slot=0, n_cache_reuse=16)
    assert last(two).reused == 150
    chat = continued(two, chat, id_slot=0)
    empty_slots(two)
    assert assert_as_computed(two, chat).reused == 50


def test_cancelled_answer_leaves_its_prompt(store: Path) -> None:
    with Server("llama-narrow", *EXACT, "--cache-reuse", "16", store=store) as server:
        with endless(server, 1):
            pass
        chat = continued(server, tokens(40, 1) + tokens(10))
        assert last(server).reused == 40
        empty_slots(server)
        assert assert_as_computed(server, chat).restored == 53


@pytest.mark.parametrize("ending", ["disconnect", "Ctrl-C"])
def test_answer_that_is_cut_short_is_stored(store: Path, ending: str) -> None:
    body = {"prompt": tokens(40), "ignore_eos": True, "stream": True, "temperature": 0}
    with Server("llama-narrow", *EXACT, store=store) as server:
        link = server.send("POST", "/completion", body | {"logit_bias": [[70, 100]]})
        with closing(link), closing(link.getresponse()) as response:
            lines = [response.readline() for _ in range(60)]
            if ending == "Ctrl-C":
                assert server.interrupt() == 0
        if ending == "disconnect":
            assert server.stop() == 0
        said = [token for line in lines[::2] for token in json.loads(line[6:])["tokens"]]
        server.start()
        assert assert_as_computed(server, tokens(40) + said).restored == 69


def test_cut_answer_is_not_trusted_after_a_request_that_may_still_come(store: Path) -> None:
    with Server("llama-narrow", *EXACT, "--parallel", "1", store=store) as server:
        body = {"prompt": tokens(30, 1), "ignore_eos": True}
        with closing(server.send("POST", "/completion", body, {"X-Api-Key": "another"})):
            until(lambda: server.request("GET", "/slots").json()[0]["is_processing"])
        with endless(server, 2):
            until(
                lambda: server.request("GET", "/slots").json()[0]["next_token"][0]["n_decoded"] > 9
            )
        assert server.stop() == 0
    assert sorted(session["position"] for session in kvkeep("ls", store)) == [30, 40]


def test_embeddings_are_those_of_the_bare_server(store: Path) -> None:
    def embed(server: Server) -> list[object]:
        with ThreadPoolExecutor() as pool:
            answers = pool.map(lambda i: server.post("/v1/embeddings", input=text(9, i)), range(12))
            return [number for answer in answers for number in answer["data"][0]["embedding"]]

    flags = [*EXACT, "--embeddings", "--pooling", "mean"]
    with Server("llama", *flags, store=store) as proxy, Server("llama", *flags) as bare:
        assert embed(proxy) == pytest.approx(embed(bare), abs=1e-4)


def test_messages_get_their_own_slots_also_where_they_cannot_name_them(two: Server) -> None:
    def converse(seed: int) -> None:
        messages = []
        for step in range(3):
            messages.append({"role": "user", "content": text(60, (seed, step))})
            two.post("/v1/messages", system=text(100), messages=messages, max_tokens=2)
            messages.append({"role": "assistant", "content": "so"})

    converse(0)
    before = len(turns(two))
    with ThreadPoolExecutor() as pool:
        list(pool.map(converse, [1, 2, 3]))
    assert [turn.computed < 90 for turn in turns(two)[before:]] == [True] * 9
    with endless(two, 34):
        converse(1)
    assert [turn.computed for turn in turns(two) if turn.prompt > 40][-3:] == [1] * 3


def test_slot_is_saved_while_another_works_and_at_ctrl_c(store: Path) -> None:
    with Server("llama-narrow", *SMALL_SHIFTING, store=store) as server:
        with endless(server, 1):
            chat = continued(server, tokens(100))
            server.lines("stored slot .: 103 tokens", at_least=1)
        server.kill()
        server.start()
        chat = continued(server, chat)
        assert (last(server).restored, last(server).computed) == (103, 11)
        assert server.interrupt() == 0
    assert max(session["position"] for session in kvkeep("ls", store)) == len(chat) - 11


def test_unified_cache_keeps_a_whole_sliding_window(store: Path) -> None:
    """With these lengths, a second micro-batch would be given the cells of the window's end."""
    with Server("gemma3-narrow", *EXACT, "--ubatch-size", 128, store=store) as server:
        server.complete(tokens(150), 1)
        server.complete(tokens(140, 1), 1)
        turn = assert_as_computed(server, tokens(150) + tokens(260, 2))
        assert (turn.reused, turn.restored) == (150, 0)
        assert not server.lines("give it --batch-size")


def test_a_batch_that_can_spoil_a_sliding_window_is_not_stored(store: Path) -> None:
    with Server("gemma3-narrow", "--batch-size", 1024, store=store) as server:
        assert server.lines("give it --batch-size 512")
        server.complete(tokens(150), 1)
        assert server.interrupt() == 0
    assert kvkeep("ls", store) == []


def test_a_model_that_is_yet_to_be_downloaded_may_slide(store: Path, tmp_path: Path) -> None:
    (program := tmp_path / "server").write_text('#!/bin/sh\necho "batch $LLAMA_ARG_BATCH"\n')
    program.chmod(0o700)
    assert "batch 512" in run("serve", store, "--port", 0, "--", program, "-hf", "a/b").stdout


def test_unified_cache_makes_room_and_loses_no_idle_slot(store: Path) -> None:
    with Server("llama-narrow", *EXACT, "--ctx-size", "512", store=store) as server:
        chats = [continued(server, tokens(200, seed)) for seed in range(4)]
        for chat in chats:
            server.complete(chat)
            assert last(server).computed == 11
        # An answer that outgrows the free cells makes the server drop the other slot.
        server.complete(tokens(20, 5), 400)
        assert assert_as_computed(server, chats[3] + [30]).computed == 1
        assert faults(server) == 0


def test_slot_is_restored_after_the_server_has_slept(store: Path) -> None:
    with Server("llama-narrow", *EXACT, "--sleep-idle-seconds", "1", store=store) as server:
        chat = continued(server, tokens(100))
        until(lambda: server.request("GET", "/props").json()["is_sleeping"])
        server.post("/tokenize", content="This wakes it.")
        assert assert_as_computed(server, chat).restored == 103


def test_draft_model_gives_the_same_text_after_a_restore(store: Path) -> None:
    draft = ["--model-draft", model_path("llama-narrow"), "--spec-type", "draft-simple"]
    draft += ["--spec-draft-p-min", "0", "--threads-draft", "1", "--parallel", "1"]
    with Server("llama-narrow", *EXACT, *draft, store=store) as server:
        prompt = tokens(100)
        first = server.complete(prompt, 20)
        assert first["timings"]["draft_n"] > 0
        server.complete(tokens(150, 1), 20)
        assert server.complete(prompt, 20)["tokens"] == first["tokens"]
        assert last(server).restored == 99


@pytest.mark.parametrize("model", ["mamba", "gemma3-narrow"])
def test_prompt_that_is_all_of_its_slot_is_answered(model: str, store: Path) -> None:
    with Server(model, *EXACT, "--parallel", "1", store=store) as server:
        prompt = tokens(100)
        first = server.complete(prompt, 1, n_probs=1)
        assert_same(server.complete(prompt, 1, n_probs=1), first)
        assert last(server).computed == 1
        for _ in range(2):
            assert_same(server.complete(prompt, 1, n_probs=1, id_slot="any"), first)
        # The proxy's own prefill counts as computed.
        assert server.complete(prompt + tokens(50, 1))["timings"]["cache_n"] == 149
        assert (last(server).reused, last(server).computed) == (100, 50)


def test_chat_that_is_shorter_than_its_window_is_reused(store: Path) -> None:
    wide = ["--override-kv", "gemma3.attention.sliding_window=int:1024"]
    with Server("gemma3-narrow", *EXACT, *wide, store=store) as server:
        chat = continued(server, tokens(100))
        for _ in range(3):
            chat = continued(server, chat)
            # The server may go back a few tokens, to a checkpoint of its own.
            assert 11 <= last(server).computed <= 24
        assert assert_as_computed(server, chat).reused >= len(chat) - 24


def test_each_set_of_adapters_has_its_own_tokens(store: Path) -> None:
    flags = [*EXACT, "--lora", model_path("lora"), "--parallel", "1"]
    prompt = tokens(100)
    choices: list[Any] = [{}, *({"lora": [{"id": 0, "scale": s}]} for s in [0, 2])]
    with Server("llama", *flags, store=store) as server:
        answers = []
        for choice in choices:
            answers.append(server.complete(prompt, n_probs=1, **choice))
            assert last(server).reused == 0
        for choice, answer in zip(choices, answers, strict=True):
            assert_same(server.complete(prompt, n_probs=1, **choice), answer)
            assert last(server).restored == 99
        server.complete(prompt)
        assert server.request("POST", "/lora-adapters", [{"id": 0, "scale": 2}]).status == 200
        assert_same(server.complete(prompt, n_probs=1), answers[2])
        assert last(server).restored == 99


@pytest.mark.parametrize("odd", [{"id": 0, "scale": True}, {"id": 1 << 32, "scale": 1}])
def test_adapter_that_is_named_oddly_is_not_taken_for_none(store: Path, odd: object) -> None:
    flags = [*EXACT, "--lora-scaled", f"{model_path('lora')}:0", "--parallel", "1"]
    with Server("llama", *flags, store=store) as server:
        server.complete(tokens(100), lora=[odd])
        restart(server)
        assert assert_as_computed(server, tokens(100)).reused == 0


def test_chunks_that_a_true_has_moved_are_never_offered(two: Server) -> None:
    front, back = tokens(50, 35), tokens(100, 36)
    two.complete(front + tokens(50, 37) + back, id_slot=0)
    chat = continued(two, [*front, *back, 41], id_slot=0, n_cache_reuse=True)
    empty_slots(two)
    assert assert_as_computed(two, chat).reused <= 52


def test_activated_adapter_answers_as_if_nothing_were_cached(store: Path, tmp_path: Path) -> None:
    """It applies from its last invocation on, so no front of the prompt can be computed alone."""
    call = [121, 122]
    adapter = activated_adapter(tmp_path / "adapter.gguf", call)
    flags = [*EXACT, "--lora-scaled", f"{adapter}:0", "--parallel", "1"]
    on = [{"id": 0, "scale": 1}]
    prompt = tokens(90) + call + tokens(8, 1) + call
    with Server("gemma3", *flags, store=store) as server:
        assert assert_as_computed(server, prompt, lora=on).reused == 0
        chat = continued(server, prompt, lora=on)
        server.complete(chat, lora=on)
        assert last(server).restored == 0 < last(server).reused
        assert assert_as_computed(server, prompt).reused == 0
        assert assert_as_computed(server, prompt).restored == 101
        assert faults(server) == 0


def test_failed_save_and_restore_cost_only_time(store: Path) -> None:
    def limit_files(size: int) -> None:
        for pid in [server.process.pid, server.child()]:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    wrapper = ["sh", "-c", 'trap "" XFSZ; exec "$@"', "sh"]
    with Server("llama", *EXACT, "--parallel", "1", store=store, wrapper=wrapper) as server:
        chat = continued(server, tokens(100))
        server.lines("stored slot", at_least=1)
        limit_files(100_000)
        server.complete(tokens(100, 1))
        assert assert_as_computed(server, chat).reused == 0
        assert server.lines("slot 0 was not saved: ")
        assert server.lines("slot 0 was not restored: ")
        limit_files(resource.RLIM_INFINITY)
        server.complete(chat)
        assert last(server).restored == 103
