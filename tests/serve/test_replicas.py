"""Servers with a store each, and one bucket between them."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from buckets import Gate
from chats import FLAGS, FULL, HYBRID, SLIDING
from harness import EXACT, Server, kvkeep, model_path, run, tokens, until
from test_trace import processed, reference
from turns import assert_as_computed, faults, last

PROMPT = tokens(300)


def replica(bucket: Gate, store: Path, model: str = FULL, *flags: object) -> Server:
    options = ["--remote", bucket.url]
    return Server(
        model, *EXACT, *flags, store=store, options=options, environment=bucket.environment
    )


def fetches(server: Server) -> dict[str, float]:
    found = (re.fullmatch(r'kvkeep_fetches_total{result="(.*)"}', x) for x in server.metrics())
    return {x[1]: server.metrics()[x[0]] for x in found if x}


def is_up(server: Server) -> bool:
    return server.metrics()["kvkeep_bucket_up"] == 1


def replay(bucket: Gate, folder: Path, model: str, wait: bool) -> float:
    """The day's requests go to two replicas in turn. Tells what they reuse of all that can be."""
    bare = reference(model)
    bucket.open()
    with (
        replica(bucket, folder / "one", model, *FLAGS) as one,
        replica(bucket, folder / "other", model, *FLAGS) as other,
        one.client() as to_one,
        other.client() as to_other,
    ):
        for number, question in enumerate(bare.day.questions):
            server, client = [(one, to_one), (other, to_other)][number % 2]
            pushed = f"pushed {bare.day.replies[number].prompt_tokens + question.length - 1} tokens"
            before = len(server.lines(pushed))
            assert question.ask(client, stream=number % 3 == 0) == bare.day.replies[number]
            server.lines(pushed, before + wait)
        computed = processed(one) + processed(other)
        for server in one, other:
            lines = map(int, re.findall(r"(\d+) fetched from the bucket", server.log()))
            assert server.metrics()["kvkeep_fetched_tokens_total"] == sum(lines) > 0
            assert faults(server) == 0
            assert server.interrupt() == 0
            assert kvkeep("verify", server.store)["ok"]
    asked = sum(reply.prompt_tokens for reply in bare.day.replies)
    share = (asked - computed) / (asked - sum(bare.needed))
    print(f"{model}, {'waiting for pushes' if wait else 'no pause'}: replicas reuse {share:.2%}")
    return share


@pytest.mark.parametrize("model", [FULL, SLIDING, HYBRID])
def test_two_replicas_reuse_what_one_server_would_and_answer_the_same(
    model: str, bucket: Gate, tmp_path: Path
) -> None:
    assert 0.95 <= replay(bucket, tmp_path, model, wait=True) <= 1


def test_requests_that_race_the_pushes_get_the_same_answers(bucket: Gate, tmp_path: Path) -> None:
    assert replay(bucket, tmp_path, FULL, wait=False) <= 1


def test_a_turn_in_between_is_fetched_although_the_slot_has_the_conversation(
    bucket: Gate, tmp_path: Path
) -> None:
    bucket.open()
    with replica(bucket, tmp_path / "one") as one, replica(bucket, tmp_path / "other") as other:
        prompt = PROMPT
        for number, server in enumerate([one, other, one]):
            said = prompt + server.complete(prompt)["tokens"]
            assert last(server).computed == (101 if number else 300)
            server.lines(f"pushed {len(said) - 1} tokens", 1)
            prompt = said + tokens(100, number + 1)


def test_another_kind_of_machine_goes_on_from_a_prompt_but_only_with_its_key(
    bucket: Gate, tmp_path: Path
) -> None:
    bucket.open()
    with replica(bucket, tmp_path / "fast", FULL, "--parallel", 3, "--threads", 2) as fast:
        fast.key = "one"
        fast.complete(PROMPT)
        assert fast.interrupt() == 0
    moved = shutil.copy(model_path(FULL), tmp_path / "renamed.gguf")
    flags = ["--model", moved, "--parallel", 1, "--ctx-size", 1024, "--ubatch-size", 64]
    with replica(bucket, tmp_path / "laptop", FULL, *flags, "--flash-attn", "on") as laptop:
        for laptop.key in "other", None:
            laptop.complete(PROMPT)
            assert last(laptop).reused == 0
        laptop.key = "one"
        laptop.complete(PROMPT + tokens(20, 1))
        assert last(laptop).restored >= 300
        assert fetches(laptop) == {"nothing_new": 2, "fetched": 1}
        assert laptop.metrics()["kvkeep_fetched_bytes_total"] > 0


def test_an_absent_bucket_costs_nothing_and_gets_the_newest_state_once_it_is_back(
    bucket: Gate, tmp_path: Path
) -> None:
    with replica(bucket, tmp_path / "one") as one:
        one.lines("without the bucket", 1)
        prompt = PROMPT
        for number in range(1, 6):
            said = prompt + one.complete(prompt)["tokens"]
            one.lines("stored slot", number)
            prompt = said + tokens(50, number)
        assert (list(fetches(one)), faults(one), is_up(one)) == (["skipped"], 1, False)
        bucket.open()
        one.lines(f"pushed {len(said) - 1} tokens", 1)
        assert (len(one.lines("pushed")), is_up(one)) == (2, True)
    with replica(bucket, tmp_path / "other") as other:
        assert assert_as_computed(other, prompt).restored == len(said) - 1


def test_a_bucket_that_hangs_holds_up_one_request_and_no_other(bucket: Gate, store: Path) -> None:
    bucket.open()
    with replica(bucket, store, FULL, "--parallel", 1) as server, ThreadPoolExecutor() as pool:
        server.complete(PROMPT)
        server.lines("pushed", 1)
        bucket.hang()
        waiting = pool.submit(server.complete, tokens(200, 1))
        until(lambda: bucket.held)
        server.complete(tokens(10, 2), cache_prompt=False)
        waiting.result()
        first, _ = server.lines("not cached|: 200 tokens, 0 reused")
        assert "not cached" in first
        assert assert_as_computed(server, PROMPT).restored == 299
        assert fetches(server) == {"nothing_new": 1, "failed": 1, "skipped": 1}
        bucket.open()
        server.lines("pushed 203 tokens", 1)
        server.complete(tokens(200, 3))
        assert (fetches(server)["nothing_new"], faults(server)) == (2, 1)


def test_ctrl_c_gives_up_on_a_push_that_hangs(bucket: Gate, store: Path) -> None:
    bucket.hang(lambda request: request.startswith(b"PUT"))
    with replica(bucket, store) as server:
        server.complete(PROMPT)
        until(lambda: bucket.held)
        assert server.interrupt() == 0
        assert server.lines("have not reached the bucket")
    assert len(kvkeep("ls", store)) == 1


def test_a_wrong_url_stops_it_before_the_server_starts(store: Path) -> None:
    done = run("serve", store, "--port", 0, "--remote", "bucket", "--", "no-such-server")
    assert (done.returncode, "s3://" in done.stderr, store.exists()) == (1, True, False)


def test_a_credential_process_that_fails_is_reported_and_costs_no_answer(
    bucket: Gate, store: Path, tmp_path: Path
) -> None:
    """Its status is lost if the thread that watches the server reaps it."""
    config = tmp_path / "config"
    config.write_text("[default]\ncredential_process = sh -c 'sleep 0.1 & exit 3'\n")
    no_keys = {
        name: value for name, value in bucket.environment.items() if "ACCESS_KEY" not in name
    }
    bucket.environment = no_keys | {"AWS_CONFIG_FILE": str(config)}
    with replica(bucket, store) as server:
        assert "status 3" in server.lines("without the bucket", 1)[0]
        server.complete(PROMPT)
        assert server.interrupt() == 0
