import json

import numpy as np
import pytest

from harness import PATIENCE, counting, line


@pytest.fixture
def model(store, cache_file, layers):
    store.ok("import", "s", cache_file(layers))
    return store


def flat(tensor):
    return tensor.transpose(1, 0, 2).reshape(tensor.shape[1], -1)


@pytest.mark.parametrize(("flags", "layer"), [([], 2), (["--layer", 7], 7)])
def test_layer_is_printed_with_heads_side_by_side(model, layers, flags, layer):
    rows = model.json("dump", "s", *flags)
    for name in ("keys", "values"):
        assert np.array_equal(np.float16(rows[name]), flat(layers[f"layers.{layer}.{name}"]))


def test_head_tensor_and_range_narrow_the_output(model, layers):
    rows = model.json("dump", "s", "--head", 1, "--tensor", "values", "--range", "1:3")
    assert np.array_equal(np.float16(rows["values"]), layers["layers.2.values"][1, 1:3])
    assert (rows["keys"], rows["positions"], rows["seq_len"]) == (None, [1, 2], 5)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--layer", 4], "no layer 4; it has 3 layers, numbered 2 to 7"),
        (["--layer", 2**32 + 2], "no layer"),
        (["--head", 2], "has 2 heads"),
        (["--tensor", "key"], "it has keys, values"),
    ],
)
def test_missing_part_is_refused_with_what_exists(model, flags, cause):
    assert cause in model.refused("dump", "s", *flags)


def test_absent_values_are_null(store, cache_file):
    store.ok("import", "s", cache_file({"layers.0.keys": np.ones((1, 1, 2))}))
    assert store.json("dump", "s")["values"] is None


@pytest.mark.parametrize(
    ("wanted", "positions"), [("1:8", [1, 7]), (":2", [0, 1]), ("8:", [8, 9]), ("9:99", [9])]
)
def test_range_prints_the_positions_that_are_held(chat, wanted, positions):
    chat.ok("trim", "chat", "--keep", 3, "--sinks", 2)
    rows = chat.json("dump", "chat", "--range", wanted)
    assert (rows["positions"], rows["keys"]) == (positions, [[p] for p in positions])


def test_range_with_nothing_in_it_says_what_is_held(chat):
    done = chat.run("dump", "chat", "--range", "20:30", "--json")
    assert (done.returncode, json.loads(done.stdout)["keys"]) == (0, [])
    assert "holds positions 0-9" in done.stderr


def test_table_is_aligned_and_csv_has_a_header(store):
    store.ok("append", "s", stdin=line([1, -2.5], [3, 4]) + line([100, 0], [5, 6]))
    assert store.ok("dump", "s").splitlines() == [
        "position | keys       | values",
        "       0 |    1  -2.5 |  3   4",
        "       1 |  100     0 |  5   6",
    ]
    assert store.ok("dump", "s", "--csv").splitlines() == [
        "position,keys_0,keys_1,values_0,values_1",
        "0,1,-2.5,3,4",
        "1,100,0,5,6",
    ]


TOKENS, WIDTH, BASE = 400, 1000, 10**17


@pytest.fixture
def long(store, cache_file):
    """A session whose dump is several batches long. Token p is full of BASE + p."""
    keys = np.broadcast_to(BASE + np.arange(TOKENS).reshape(1, -1, 1), (1, TOKENS, WIDTH))
    store.ok("import", "s", cache_file({"layers.0.keys": keys, "layers.0.values": keys}))
    return store


def dump_around(store, meanwhile):
    """Calls `meanwhile` while a dump is blocked on a full pipe."""
    with store.start("dump", "s", "--json", bufsize=0) as reader:
        first = reader.stdout.read(1)
        meanwhile()
        rest, message = reader.communicate(timeout=PATIENCE)
    return reader.returncode, first + rest, message.decode()


def test_dump_into_a_pipe_that_nobody_reads_holds_no_snapshot(long):
    seen = []
    code, _, _ = dump_around(long, lambda: seen.extend(long.json("show")["processes"]))
    assert (code, [process["snapshots"] for process in seen]) == (0, [0])


def test_appends_by_others_do_not_disturb_a_dump(long):
    code, output, _ = dump_around(long, lambda: long.ok("append", "s", stdin=line([1] * WIDTH)))
    rows = [[BASE + p] * WIDTH for p in range(TOKENS)]
    assert code == 0
    assert json.loads(output) == {
        "keys": rows,
        "values": rows,
        "positions": list(range(TOKENS)),
        "seq_len": TOKENS,
    }


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["trim", "s", "--keep", 1], "trimmed"), (["rm", "s"], "deleted")],
)
def test_dump_reports_a_conflict_when_its_rows_go(long, words, cause):
    code, _, message = dump_around(long, lambda: long.ok(*words))
    assert code == 1
    assert f'conflict: session "s" was {cause}' in message


def test_dump_never_mixes_two_versions_of_a_position(long):
    def rewrite_last_token():
        long.ok("trim", "s", "--rewind-to", TOKENS - 1)
        long.ok("append", "s", stdin=line([1] * WIDTH))

    code, _, message = dump_around(long, rewrite_last_token)
    assert code == 1
    assert "rewound or replaced" in message


def test_dump_of_one_batch_outlives_its_session(store):
    store.ok("append", "s", stdin=counting(0, 20000))
    code, output, _ = dump_around(store, lambda: store.ok("rm", "s"))
    assert (code, json.loads(output)["values"][-1]) == (0, [199990])


def test_dump_into_head_ends_without_a_message(long):
    with long.start("dump", "s") as reader:
        reader.stdout.readline()
        reader.stdout.close()
        assert (reader.wait(PATIENCE), reader.stderr.read()) == (1, b"")
