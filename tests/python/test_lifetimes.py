"""Closing, collecting, threads, signals and processes. Most run apart, since a failure crashes."""

import gc
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

import kvkeep

KEYS = np.ones((8, 2048, 128), "f4")


@pytest.fixture
def large(store):
    store.session("a").extend([KEYS, KEYS])
    return store["a"]


def test_a_view_outlives_every_order_of_closing(script):
    assert (
        script("""
        import gc, itertools, kvkeep
        for number, order in enumerate(itertools.permutations(range(4))):
            store = kvkeep.open(str(number), durability="none")
            store.session("a").extend([[[7.0] * 2000]] * 2)
            snapshot = store.snapshot()
            held = [store, snapshot, snapshot["a"]]
            _, view = next(held[2].views(0))
            for i in range(4):
                store["a"].append([0.0] * 2000, [0.0] * 2000, 1)
            steps = [store.close, snapshot.close, held.clear, lambda: gc.collect(0)]
            del store, snapshot
            for i in order:
                steps[i]()
                steps[i] = None
                assert view[0, 0, 1999] == 7
            del view
            kvkeep.compact(str(number))
        print(number)
        """)
        == "23\n"
    )


def test_a_closed_snapshot_refuses_reads_and_keeps_its_facts(large):
    with large.frozen() as frozen:
        views = frozen.views(0)
    for read in (frozen.read, frozen.ids, lambda: next(views)):
        with pytest.raises(kvkeep.ClosedError):
            read()
    assert (frozen.position, frozen.layout.layers[0].number) == (2048, 0)


def test_a_snapshot_in_a_cycle_with_its_callback_is_collected(store):
    class Reader:
        def progress(self, done, total):
            pass

    reader = Reader()
    reader.snapshot = store.snapshot(progress=reader.progress)
    alive = weakref.ref(reader)
    del reader
    gc.collect()
    assert alive() is None


def test_an_exception_in_progress_cancels_the_call(large, tmp_path):
    def stop(done, total):
        assert 0 <= done <= total
        raise LookupError("mine")

    store = large.store
    for call in (
        lambda: store.session("b").extend([KEYS, KEYS], progress=stop),
        lambda: store.verify(progress=stop),
        lambda: store.backup(tmp_path / "out", progress=stop),
        lambda: large.export(tmp_path / "out", progress=stop),
        lambda: store.snapshot(progress=stop)["a"].read("numpy"),
    ):
        with pytest.raises(LookupError, match="mine"):
            call()
    assert (list(store), (tmp_path / "out").exists()) == (["a"], False)


def test_closing_during_a_call_lets_it_finish(large):
    def close(*_):
        closer = threading.Thread(target=lambda: (snapshot.close(), large.store.close()))
        closer.start()
        closer.join()

    snapshot = large.store.snapshot(progress=close)
    assert (snapshot["a"].read("numpy")[0]["values"] == KEYS).all()
    kvkeep.compact(large.store.path)


def test_a_callback_cannot_reenter_its_snapshot(large):
    snapshot = large.store.snapshot(progress=lambda *_: len(snapshot))
    with snapshot, pytest.raises(kvkeep.BusyError, match="its own calls"):
        snapshot["a"].read("numpy")


def test_on_layer_cannot_use_the_snapshot_that_threads_are_reading_but_may_close_it(large):
    out = np.zeros((2, *KEYS.shape), "f4")
    snapshot = large.store.snapshot(threads=3)
    frozen = snapshot["a"]
    for use in (frozen.read, frozen.metadata, snapshot.usage, lambda: next(frozen.views(0))):
        with pytest.raises(kvkeep.BusyError, match="its own calls"):
            frozen.read_into(out, on_layer=lambda _, use=use: use())
    out[:] = 0
    frozen.read_into(out, on_layer=lambda _: (snapshot.close(), large.store.close()))
    assert out.all()


def test_threads_share_a_store_and_a_snapshot_until_the_interpreter_exits(script):
    assert (
        script("""
        import threading, kvkeep
        store = kvkeep.open("s", durability="none")
        store.session("a").append([1.0] * 500, [2.0] * 500)
        snapshot = store.snapshot(progress=lambda *_: None)
        warm = threading.Barrier(5)

        def work(name):
            for i in range(10**9):
                assert snapshot["a"].read()[0]["values"] == [[[2.0] * 500]]
                assert store.session(name).update([i], [i], 1)["keys"] == [[i]]
                if i == 100:
                    warm.wait()

        for name in "wxyz":
            threading.Thread(target=work, args=[name], daemon=True).start()
        warm.wait()
        print(store.verify())
        """)
        == "[]\n"
    )


def test_a_wait_lets_other_threads_run(store):
    session = store.session("a")
    assert session.wait(0, timeout=0.01) == 0
    writer = threading.Timer(0.3, session.append, [[1], [1]])
    writer.start()
    assert session.wait(0) == session.info().revision
    writer.join()


def test_ctrl_c_ends_waits(script):
    assert (
        script("""
        import os, signal, subprocess, sys, threading, time, kvkeep

        def interrupt(call):
            threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
            try:
                call()
            except KeyboardInterrupt:
                print("interrupted")

        signal.signal(signal.SIGINT, signal.default_int_handler)
        store = kvkeep.open("s", durability="none")
        interrupt(lambda: store.session("a").wait(0))

        code = "import kvkeep; s = kvkeep.open('s').session('a')\\nwhile 1: s.append([1], [1], 1)"
        writer = subprocess.Popen([sys.executable, "-c", code])
        try:
            store.session("a").wait(0)
            while True:
                writer.send_signal(signal.SIGSTOP)
                os.waitpid(writer.pid, os.WUNTRACED)
                with store.snapshot() as snapshot:
                    if snapshot.processes()[0].writing:
                        break
                writer.send_signal(signal.SIGCONT)
                time.sleep(0.01)
            interrupt(lambda: store.session("b").append([1], [1]))
            try:
                kvkeep.open("s", timeout=0.3).session("b").append([1], [1])
            except kvkeep.BusyError as error:
                print(str(writer.pid) in str(error))
        finally:
            writer.kill()
        """)
        == "interrupted\ninterrupted\nTrue\n"
    )


def test_a_wait_for_ones_own_snapshot_ends(script):
    assert "open snapshots" in script("""
        import resource, kvkeep
        resource.setrlimit(resource.RLIMIT_AS, (2**28, 2**28))
        store = kvkeep.open("s", durability="none", timeout=0.1)
        row = memoryview(bytes(2**22)).cast("B", (1, 2**22))
        with store.snapshot():
            try:
                while True:
                    store.session("a").extend([row, row])
            except kvkeep.BusyError as error:
                print(error)
        """)


def test_a_wait_for_a_deleted_store_ends(store):
    for file in Path(store.path).iterdir():
        file.unlink()
    with pytest.raises(kvkeep.BusyError, match="deleted one open"):
        kvkeep.open(store.path, timeout=0.3)


def test_a_fork_amid_other_threads_calls_leaves_a_working_child(script):
    assert (
        script("""
        import os, threading, warnings, kvkeep
        warnings.simplefilter("ignore", DeprecationWarning)
        store = kvkeep.open("s", durability="none")

        def work():
            while True:
                store.session("a").update([1], [1], 4)
                kvkeep.open("s").close()

        threading.Thread(target=work, daemon=True).start()
        for i in range(20):
            if os.fork() == 0:
                store.session("b").append([1], [1])
                store.close()
                os._exit(0)
            os.wait()
        print(store["b"].info().position)
        """)
        == "20\n"
    )


def test_ctrl_c_cancels_a_long_change(script):
    assert (
        script("""
        import signal, kvkeep, numpy
        store = kvkeep.open("s", durability="none")
        rows = numpy.lib.stride_tricks.as_strided(numpy.ones(2**21, "u1"), (2**20, 2**11), (1, 2))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.03)
        try:
            store.session("a").extend([rows, rows])
        except KeyboardInterrupt:
            print(list(store))
        """)
        == "[]\n"
    )


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing(script, method):
    assert (
        script(f"""
        import multiprocessing, os, kvkeep

        def work(session):
            for i in range(20):
                session.append([i], [i])
            return session.store["parent"].info().position

        if __name__ == "__main__":
            store = kvkeep.open("s", durability="none")
            store.session("parent").append([1], [1])
            os.chdir("/")
            context = multiprocessing.get_context("{method}")
            with store.snapshot() as snapshot:
                child = context.Process(target=work, args=[store.session("a")])
                child.start()
                with context.Pool(2) as pool:
                    print(pool.map(work, [store.session("a")] * 3))
                child.join()
                print(list(snapshot), store["a"].info().position, store.verify())
        """)
        == "[1, 1, 1]\n['parent'] 80 []\n"
    )


def test_a_forked_child_cannot_use_or_end_its_parents_snapshot(script):
    assert (
        script("""
        import os, sys, kvkeep
        store = kvkeep.open("s", durability="none")
        store.session("a").append([7.0] * 2000, [7.0] * 2000)
        snapshot = store.snapshot()
        _, view = next(snapshot["a"].views(0))
        if os.fork() == 0:
            try:
                len(snapshot)
            except kvkeep.ClosedError as error:
                print(error.status, len(store), view[0, 0, 0])
            sys.exit()
        print(os.wait()[1])
        for i in range(20):
            store["a"].append([0.0] * 2000, [0.0] * 2000, 1)
        print(snapshot["a"].read()[0]["keys"][0][0][-1])
        """)
        == "forked 1 7.0\n0\n7.0\n"
    )
