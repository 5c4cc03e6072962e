"""A fault of the store's costs time, and never an answer or a wrong byte."""

import ctypes
import multiprocessing
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from vllm import SamplingParams

import kvkeep
from engines import assert_same, in_child, run, sessions_in
from kvkeep.vllm.copies import Copier
from kvkeep.vllm.scheduler import Scheduler
from kvkeep.vllm.settings import settings_of
from tiny_models import tokens

NEW_USERS, NEW_MOUNTS = 0x10000000, 0x20000
PROMPT = tokens(600)
CROWD = [tokens(200, seed) for seed in range(1, 7)]


def ask_twice(engine):
    answers = engine.ask(PROMPT)
    engine.forget()
    return answers + engine.ask(PROMPT), engine.counts


def damage(store, position):
    """Flips a bit in the last layer's keys, so that a load has filled the others by then."""
    with kvkeep.open(store) as opened, opened.snapshot() as snapshot:
        (session,) = snapshot.values()
        row = session.read("numpy", range(position, position + 1))[1]["keys"].tobytes()
    data = bytearray((store / "data.mdb").read_bytes())
    (store / "data.mdb").write_bytes(data.replace(row, bytes([row[0] ^ 1]) + row[1:]))


@pytest.mark.parametrize("kind", ["llama", "gemma3_text"])
def test_damage_is_computed_again_and_healed(kind, checkpoint, store):
    model = checkpoint(kind)
    expected = run(model, lambda x: x.ask(PROMPT), store)
    damage(store, 550)
    found, counts = run(model, ask_twice, store)
    assert_same(found, expected * 2)
    assert (counts["loads failed"], counts["loads loaded"], found[1].cached) == (1, 1, 599)
    assert len(sessions_in(store)) == 1


def test_a_store_that_cannot_be_opened_leaves_the_server_up(checkpoint, store):
    model = checkpoint("llama")
    expected = run(model, lambda x: x.ask(PROMPT), store)
    os.truncate(store / "data.mdb", 9000)
    found, counts = run(model, ask_twice, store)
    assert_same(found, expected * 2)
    assert not counts["loads loaded"]


def test_a_session_deleted_between_match_and_load_is_computed_again(checkpoint, store):
    model = checkpoint("llama")
    expected = run(model, lambda x: x.ask(PROMPT), store)

    def delete_after_the_match(engine):
        match = engine.connector.get_num_new_matched_tokens

        def match_and_delete(*arguments):
            engine.connector.get_num_new_matched_tokens = match
            found = match(*arguments)
            with kvkeep.open(store) as opened:
                opened.delete(*opened)
            return found

        engine.connector.get_num_new_matched_tokens = match_and_delete
        return ask_twice(engine)

    found, counts = run(model, delete_after_the_match, store)
    assert_same(found, expected * 2)
    assert (counts["loads failed"], counts["loads loaded"]) == (1, 1)


def test_a_full_disk_costs_only_the_saves(checkpoint, store):
    model = checkpoint("llama")

    def fill_the_disk(engine):
        with suppress(OSError), (filler := store.with_name("filler")).open("wb") as file:
            file.write(bytes(16 << 20))
        answers = engine.ask(PROMPT)
        lost = engine.counts["saves failed"] + engine.counts["saves skipped"]
        filler.unlink()
        # What vLLM still has of the prompt is saved with the next request.
        return answers + ask_twice(engine)[0], lost, len(sessions_in(store))

    def on_a_small_disk():
        libc, user, group = ctypes.CDLL(None), os.geteuid(), os.getegid()
        assert libc.unshare(NEW_USERS | NEW_MOUNTS) == 0
        maps = {"setgroups": "deny", "uid_map": f"0 {user} 1", "gid_map": f"0 {group} 1"}
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text)
        assert libc.mount(b"small", bytes(store.parent), b"tmpfs", 0, b"size=16m") == 0
        return run(model, fill_the_disk, store)

    found, lost, sessions = in_child(on_a_small_disk)
    assert_same(found, run(model, lambda x: x.ask(PROMPT)) * 3)
    assert (lost, found[2].cached, sessions) == (3, 599, 1)


def test_saves_that_fall_behind_are_skipped_and_not_waited_for(checkpoint, store, monkeypatch):
    model, stuck, save = checkpoint("llama"), threading.Event(), kvkeep.Store.save
    monkeypatch.setattr(kvkeep.Store, "save", lambda *a, **k: stuck.wait() and save(*a, **k))

    def ask_while_stuck(engine):
        answers = engine.ask(*CROWD, count=1, settle=False)
        stuck.set()
        engine.settle()
        return answers, engine.counts

    # A prompt is two pages of 128 KiB.
    found, counts = run(model, ask_while_stuck, store, {"memory": "1M"}, max_num_batched_tokens=400)
    assert (counts["saves saved"], counts["saves skipped"]) == (4, 2)
    assert_same(found, run(model, lambda x: x.ask(*CROWD, count=1)))


def test_a_burst_copies_its_common_prefix_once(checkpoint, store):
    prompts = [PROMPT[:512] + [10 + i] * 10 for i in range(6)]

    def burst(engine):
        engine.ask(*prompts, count=1)
        saved = engine.counts["saved_tokens"]
        engine.forget()
        return saved, [(engine.ask(x)[0].cached, engine.forget())[0] for x in prompts]

    settings = {"max_num_batched_tokens": 2048}
    found = run(checkpoint("llama"), burst, store, {"memory": "2M"}, **settings)
    assert found == (512 + 6 * 10, [521] * 6)


@pytest.mark.parametrize("kind", ["llama", "gemma3_text"])
def test_preemption_stores_nothing_wrong(kind, checkpoint, store):
    model = checkpoint(kind)

    def crowd(engine):
        scheduler = engine.core.scheduler
        preempt, preempted = scheduler._preempt_request, []
        scheduler._preempt_request = lambda *a, **k: (preempted.append(1), preempt(*a, **k))
        return engine.ask(*CROWD, count=200), len(preempted), engine.counts

    tight = {"num_gpu_blocks_override": 40, "block_size": 32, "max_model_len": 512}
    first, preemptions, counts = run(model, crowd, store, **tight)
    assert preemptions
    assert counts["loads loaded"]
    again = [x + answer.tokens for x, answer in zip(CROWD, first, strict=True)]
    found = run(model, lambda x: x.ask(*again), store)
    assert [x.cached for x in found] == [399] * 6
    assert_same(first + found, run(model, lambda x: x.ask(*CROWD, count=200) + x.ask(*again)))


def test_a_request_that_waits_for_room_is_looked_up_once(checkpoint, store, monkeypatch):
    calls, look_up = [], Scheduler._look_up
    monkeypatch.setattr(Scheduler, "_look_up", lambda *a: calls.append(1) or look_up(*a))
    room_for_one = {"num_gpu_blocks_override": 10, "block_size": 32, "max_model_len": 256}
    model = checkpoint("llama")
    assert run(model, lambda x: (x.ask(*CROWD), len(calls))[1], store, **room_for_one) == 6


def test_aborts_store_nothing_wrong_and_keep_no_block(checkpoint, store, monkeypatch):
    model, loading, copy_in = checkpoint("llama"), threading.Event(), Copier.copy_in
    monkeypatch.setattr(Copier, "copy_in", lambda *a: loading.wait() and copy_in(*a))

    def abort_after(engine, steps, prompt):
        front, name = engine.llm.llm_engine, f"after-{steps}"
        front.add_request(name, {"prompt_token_ids": prompt}, SamplingParams(max_tokens=50))
        for _ in range(steps):
            front.step()
        front.abort_request([name])

    def abort_each_way(engine):
        abort_after(engine, 1, PROMPT)
        engine.settle()
        engine.forget()
        abort_after(engine, 2, PROMPT + CROWD[0])
        loading.set()
        abort_after(engine, 0, CROWD[1])
        engine.settle()
        lengths = [x.position for x in sessions_in(store)]
        abort_after(engine, 5, CROWD[2])
        engine.settle()
        engine.forget()
        return lengths, engine.ask(PROMPT, CROWD[2])

    lengths, found = run(model, abort_each_way, store)
    assert (lengths, [x.cached for x in found]) == ([512], [512, 199])
    assert_same(found, run(model, lambda x: x.ask(PROMPT, CROWD[2])))


def test_two_servers_share_a_store_within_its_budget(checkpoint, store):
    model = checkpoint("llama")

    def beside_another(engine):
        answers = engine.ask(PROMPT)
        go.set()
        assert done.wait(100)
        return answers + engine.ask(CROWD[0])

    def the_other(engine):
        assert go.wait(100)
        answers = engine.ask(PROMPT) + engine.ask(CROWD[0])
        done.set()
        return answers

    go, done = multiprocessing.Event(), multiprocessing.Event()
    with ThreadPoolExecutor() as pool:
        other = pool.submit(run, model, the_other, store)
        found = run(model, beside_another, store)
    assert [x.cached for x in found + other.result()] == [0, 199, 599, 0]
    assert_same(found, other.result())
    with kvkeep.open(store) as opened:
        assert 1 << 20 <= opened.usage().budget <= shutil.disk_usage(store).total // 10
        run(model, lambda x: x.ask(*CROWD), store, {"budget": "1M"})
        assert opened.usage().live_bytes <= opened.usage().budget == 1 << 20


@pytest.mark.parametrize("size", ["20G", "20 GiB", "20gb", " 20.0G", 20 << 30, "21474836480"])
def test_sizes_may_be_spelled_as_people_do(size):
    assert settings_of({"store": "here", "budget": size}).budget == 20 << 30


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs a folder"),
        ({"store": "here", "path": "there"}, "no option 'path'"),
        ({"store": "here", "budget": 20}, "give 1M or more"),
        ({"store": "here", "memory": "1,5G"}, "memory is '1,5G'"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(kvkeep.InvalidError, match=message):
        settings_of(options)
