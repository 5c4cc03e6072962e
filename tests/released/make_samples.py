"""Writes a release's samples, which every later release must open whole.

Usage, with that release's package in PYTHONPATH: make_samples.py FOLDER WEED
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

root = Path(__file__).parents[2]
sys.path += [str(root / "tests/remote"), str(root / "tools/bench/remote")]

from seaweed import Seaweed, connect, settings  # noqa: E402

import kvkeep  # noqa: E402
from bucket import Bucket  # noqa: E402
from histories import MODEL, everything, grow, mixed, plain  # noqa: E402


def fill(store):
    image = kvkeep.Span(range(10, 20), b"image")
    grow(store, "hybrid", mixed(16), range(60), spans=[image], checkpoint="system")
    grow(store, "hybrid", mixed(16), range(30), metadata={"title": "会話"}, pin=True)
    store["hybrid"].fork("fork", 60)
    grow(store, "plain", plain(16), range(100), scope="tenant")
    store["plain"].fork("trimmed").trim(30, sinks=4)
    with store["plain"].frozen() as session:
        rows = session.read("numpy")
    store.save(kvkeep.Prompt(range(100), MODEL, plain(16)), None, rows)
    store.session("vectors").append([0.1, 0.2], [0.5, 0.6])
    for answer in (1, 2):
        prompt = kvkeep.Prompt([*range(99), 1000 + answer], MODEL, plain(16), session="regenerated")
        with store.resume(prompt):
            store.save(prompt, None, rows)
    store.delete(store["plain"].fork("deleted").name)
    store.gc()
    store.set_margin(1 << 20)
    store.set_budget(1 << 30)


def push_all(store, weed, scratch):
    (scratch / "weed").mkdir()
    with Seaweed(weed, scratch / "weed") as server:
        os.environ.update(settings(server.endpoint))
        server.await_writes()
        bucket = Bucket(connect(server.endpoint), "sample")
        with kvkeep.Remote(bucket.url) as remote:
            for name in store:
                remote.push(store, name)
        for key in bucket.sizes():
            path = scratch / "bucket" / key
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(bucket.get(key))


if __name__ == "__main__":
    folder, weed = map(Path, sys.argv[1:])
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        with kvkeep.open(scratch / "store") as store:
            fill(store)
            push_all(store, weed, scratch)
            lines = [f"{name} {everything(store, name)}\n" for name in store]
        (folder / "contents.txt").write_text("".join(lines))
        (scratch / "store/lock.mdb").unlink()
        for part in ("store", "bucket"):
            shutil.make_archive(folder / part, "xztar", scratch / part)
