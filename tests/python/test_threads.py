"""The library's own threads: the background writer, and reads that several share."""

import numpy as np
import pytest

import kvkeep


def test_a_writer_commits_copies_in_order(store):
    row = np.zeros((1, 2), "f4")
    with store.writer(delay=0.001) as writer:
        for i in range(50):
            row[:] = i
            writer.extend("a", [row, row], ids=[i], window_size=2)
        writer.extend("a", metadata={"done": "yes"})
        with pytest.raises(kvkeep.InvalidError):
            writer.extend("a", progress=print)
    assert store["a"].read()[0]["keys"] == [[[48, 48], [49, 49]]]
    assert store["a"].metadata() == {"done": "yes"}
    with pytest.raises(kvkeep.ClosedError):
        writer.flush()


def test_closing_a_writer_raises_its_failure(store):
    writer = store.writer()
    writer.extend("a", [[[1]], [[1]]], expect_position=5)
    with pytest.raises(kvkeep.ConflictError):
        writer.close()
    writer.close()
    assert list(store) == []


def test_a_forgotten_writer_is_flushed_at_exit_and_only_by_its_own_process(script, tmp_path):
    output = script("""
        import os, sys, warnings, kvkeep
        warnings.simplefilter("ignore", DeprecationWarning)
        writer = kvkeep.open("s").writer(delay=30)
        writer.extend("a", [[[1]], [[1]]])
        if os.fork() == 0:
            try:
                writer.flush()
            except kvkeep.ClosedError as error:
                sys.exit(print(error.status))
        print(os.wait()[1])
        """)
    with kvkeep.open(tmp_path / "s") as store:
        assert (output, store["a"].info().position) == ("forked\n0\n", 1)


@pytest.mark.parametrize("threads", [1, 3])
def test_each_layer_is_complete_when_it_is_announced(store, threads):
    rows = np.random.default_rng(1).random((8, 4, 2048, 128), "f4")
    store.session("a").extend(rows)
    out, seen = np.zeros_like(rows), []

    def arrived(layer):
        seen.append((layer, np.array_equal(out[2 * layer + 1], rows[2 * layer + 1])))

    with store.snapshot(threads=threads) as snapshot:
        snapshot["a"].read_into(out, on_layer=arrived)
        with pytest.raises(ZeroDivisionError):
            snapshot["a"].read_into(out, on_layer=lambda layer: 1 / layer)
    assert seen == [(layer, True) for layer in range(4)]
    with pytest.raises(kvkeep.InvalidError):
        store.snapshot(threads=1000)
