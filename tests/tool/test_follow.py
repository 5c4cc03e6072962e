import json
import signal
from contextlib import contextmanager

import pytest

from harness import PATIENCE, counting, line
from varied import hybrid_file


@contextmanager
def following(store, *words):
    """Unbuffered, so that communicate() gets all that readline() has not."""
    with store.start("dump", *words, "--follow", bufsize=0) as follower:
        try:
            yield follower
        finally:
            follower.kill()


def lines(follower, count):
    return [follower.stdout.readline().decode() for _ in range(count)]


def ending(follower):
    output, message = follower.communicate(timeout=PATIENCE)
    return follower.returncode, output.decode(), message.decode()


@pytest.mark.parametrize("form", [[], ["--csv"]])
def test_follow_prints_what_a_later_dump_does(store, form):
    store.ok("append", "s", stdin=counting(1, 4))
    with following(store, "s", *form) as follower:
        printed = lines(follower, 4)
        for begin, end in ((4, 5), (5, 9)):
            store.ok("append", "s", stdin=counting(begin, end))
            printed += lines(follower, end - begin)
        follower.send_signal(signal.SIGINT)
        assert ending(follower) == (0, "", "")
    assert "".join(printed) == store.ok("dump", "s", *form)


def test_json_has_a_line_for_each_position_and_a_range_ends_it(chat):
    with following(chat, "chat", "--json", "--range", "9:12") as follower:
        first = lines(follower, 1)
        chat.ok("append", "chat", stdin=counting(10, 15))
        code, rest, message = ending(follower)
    assert (code, message) == (0, "")
    assert [json.loads(text) for text in first + rest.splitlines()] == [
        {"position": p, "keys": [p], "values": [10 * p]} for p in (9, 10, 11)
    ]


def test_gap_from_before_the_start_is_not_missed_and_tensors_keep_their_names(store, cache_file):
    store.ok("import", "s", cache_file(*hybrid_file({"a": "b"})))
    sliding = store.ok("dump", "s", "--follow", "--csv", "--layer", 1, "--range", ":6")
    assert sliding == "position,keys_0\n0,0\n4,1\n5,2\n"
    assert store.json("dump", "s", "--follow", "--layer", 2, "--range", "5:6") == {
        "position": 5,
        "keys": [5],
        "values": None,
        "index": [15],
        "positions": [25],
    }
    assert "only state" in store.refused("dump", "s", "--follow")


def test_rows_evicted_before_they_were_printed_are_named(chat):
    with following(chat, "chat", "--csv", "--range", "9:20") as follower:
        lines(follower, 2)
        chat.ok("append", "chat", "--window", 2, "--sinks", 11, stdin=counting(10, 20))
        assert ending(follower) == (
            0,
            "10,10,100\n18,18,180\n19,19,190\n",
            "kvkeep: missed 7 rows, evicted too soon to be printed: 11-17\n",
        )


def test_rows_evicted_behind_a_full_pipe_are_missed_not_a_conflict(store):
    row = "ab" * (1 << 19)
    store.ok("append", "s", "--dtype", "ggml_20", stdin=line(row) * 6)
    with following(store, "s", "--json", "--range", ":6") as follower:
        first = follower.stdout.read(1).decode()
        store.ok("trim", "s", "--keep", 1)
        code, rest, message = ending(follower)
    assert [json.loads(text)["position"] for text in (first + rest).splitlines()] == [0, 1, 5]
    assert (code, message.split(": ")[-1]) == (0, "2-4\n")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("trim chat --rewind-to 9", "rewound or replaced"),
        ("import chat input.safetensors --replace", "rewound or replaced"),
        ("rm chat", "deleted or renamed"),
        ("rename chat other", "deleted or renamed"),
    ],
)
def test_going_back_is_a_conflict(chat, cache_file, layers, words, cause):
    directory = cache_file(layers).parent
    with following(chat, "chat", "--csv") as follower:
        lines(follower, 11)
        chat.ok(*words.split(), cwd=directory)
        code, rest, message = ending(follower)
    assert (code, rest) == (1, "")
    assert f'conflict: session "chat" was {cause} before position 10' in message


def test_closed_pipe_ends_it_though_nothing_is_appended(chat):
    with following(chat, "chat") as follower:
        lines(follower, 11)
        follower.stdout.close()
        assert (follower.wait(PATIENCE), follower.stderr.read()) == (1, b"")


def test_interrupt_ends_it_behind_a_full_pipe(store):
    store.ok("append", "s", stdin=counting(0, 20000))
    with following(store, "s") as follower:
        follower.stdout.read(1)
        follower.send_signal(signal.SIGINT)
        assert (follower.wait(PATIENCE), follower.stderr.read()) == (0, b"")
