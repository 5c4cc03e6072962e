"""A background writer that is left open in a worker of multiprocessing."""

from collections.abc import Callable

import pytest


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("in_thread", [False, True])
def test_writer_is_flushed_when_its_worker_ends(
    script: Callable[[str], str], method: str, in_thread: bool
) -> None:
    source = f"""
        import multiprocessing, threading, kvkeep

        def write(name, writer):
            if {in_thread}:
                threading.main_thread().join()
            row = memoryview(bytes(4)).cast("B", (1, 4))
            for _ in range(10):
                writer.extend(name, [row, row])

        def work():
            global writers
            writers = {{name: kvkeep.open("s").writer(delay=60) for name in "ab"}}
            for pair in writers.items():
                thread = threading.Thread(target=write, args=pair)
                thread.start() if {in_thread} else thread.run()

        if __name__ == "__main__":
            worker = multiprocessing.get_context("{method}").Process(target=work)
            worker.start()
            worker.join()
            print([kvkeep.open("s")[name].info().position for name in "ab"])
        """
    assert script(source) == "[10, 10]\n"
