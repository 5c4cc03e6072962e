"""Runs commands on damaged copies of one store, and judges what they print."""

import json
import os
import resource
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from random import Random
from subprocess import TimeoutExpired
from tempfile import TemporaryDirectory

import pytest
from safetensors.numpy import save_file

import varied
from damages import DAMAGES
from harness import CRASH, Store
from lmdb_file import LmdbFile

SESSIONS = ["branch", "chat", "hybrid", "model", "sliding", "window", varied.LONG_NAME]
LAYERS = {"hybrid": ("--layer", 2), "model": ("--layer", 3, "--head", 1)}
LIST = ("ls", "--json")
TO_CHECKPOINT = ("trim", "sliding", "--rewind-to", 4)
MATCH = ("match", "--model", "tiny", "--json")
OF_THE_DISK = ("file_bytes", "disk_bytes", "margin")
# No command may add this much to a store. The second limit stops one that tries.
MOST_GROWTH = 4 << 20
LARGEST_FILE = 64 << 20


def dump(name):
    return ("dump", name, "--csv", *LAYERS.get(name, ()))


def without_sharing(shown):
    return json.loads(shown) | {"shared_bytes": None}


def observe(store, words, scratch, stdin=""):
    """The finished command, with an export's file in place of its output."""
    target = scratch / "exports" / "file"
    exports = words[0] == "export"
    done = store.run(*words, *[target] * exports, stdin=stdin)
    assert done.returncode in (0, 1), f"{words}: {done.stderr}"
    assert done.returncode == 0 or "kvkeep: " in done.stderr
    if exports and done.returncode == 0:
        done.stdout = target.read_bytes()
        target.unlink()
    if exports:
        assert not any(target.parent.iterdir())
    if words == ("show", "--json") and done.stdout:
        done.stdout = str(json.loads(done.stdout) | dict.fromkeys(OF_THE_DISK))
    if words == LIST and done.stdout:
        done.stdout = json.dumps([entry | {"used_ms": None} for entry in json.loads(done.stdout)])
    if words == ("compact",) and done.returncode == 0:
        done.stdout = "compacted"
    return done


def age(store: Store, scratch: Path) -> None:
    """Makes the index too large to be checked at each open, and leaves holes and scrubbed pages."""
    notes = {f"key{i:02}": f"{i} " * 100 for i in range(20)}
    tensors, header = varied.hybrid_file(notes | {f"long{i:02}": "x" * 8200 for i in range(90)})
    save_file(tensors, scratch / "long", header)
    store.ok("import", "hybrid", scratch / "long", "--replace")
    store.ok("checkpoint", "hybrid", "--label", "end")
    store.ok("append", "gone", stdin=varied.steps(0, 200, 64))
    store.ok("rm", "gone")
    store.ok("gc")
    store.ok("append", "window", "--stream", "--window", 20, stdin=varied.steps(51, 53, 16, True))


def disk_bytes(store: Store) -> int:
    return sum(path.stat().st_blocks * 512 for path in store.path.rglob("*"))


def write_with_holes(path: Path, data: bytes, page_size: int = 4096) -> None:
    with path.open("wb") as file:
        for at in range(0, len(data), page_size):
            if (page := data[at : at + page_size]).count(0) < len(page):
                file.seek(at)
                file.write(page)
        file.truncate(len(data))


class Campaign:
    def __init__(self, scratch, aged):
        self.scratch = scratch
        (scratch / "exports").mkdir()
        self.store = Store(scratch / "store")
        self.file = self.store.path / "data.mdb"
        varied.fill(self.store, scratch)
        if aged:
            age(self.store, scratch)
        before = self.file.read_bytes()
        varied.last_commit(self.store)
        self.commits = [self.file.read_bytes(), before]
        self.twin = Store(shutil.copytree(self.store.path, scratch / "twin"))
        self.truths = cache(self.ask_twin)
        self.tally = Counter()
        self.trials = [
            self.try_reading,
            self.try_writing,
            self.try_gc,
            self.try_repair,
            self.try_salvage,
        ]
        # Each is a command, its input, and the session that it leaves changed.
        self.writes = [
            (("append", "chat", "--json"), varied.steps(200, 230, 8), "chat"),
            (("append", "window", "--window", 5), varied.steps(60, 61, 16, ids=True), "window"),
            (("append", "new", "--json"), varied.steps(0, 20, 64), "new"),
            (("trim", "model", "--keep", 10, "--json"), "", "model"),
            (("trim", "chat", "--rewind-to", 7, "--json"), "", "chat"),
            (("import", "hybrid", scratch / "model", "--replace"), "", "hybrid"),
            (("rename", "window", "other"), "", "other"),
            (("rm", "model"), "", "branch"),
            (("fork", "model", "new", "--at", 80, "--json"), "", "new"),
            (("fork", "sliding", "new", "--at", 4, "--json"), "", "new"),
            (("checkpoint", "sliding", "--json"), "", "sliding"),
            (("compact",), "", "branch"),
        ]

    def ask_twin(self, words, stdin="", after=None):
        """What a sound store prints, at the last commit and at the one before."""
        answers = []
        for data in self.commits:
            (self.twin.path / "data.mdb").write_bytes(data)
            if after:
                self.twin.ok(*after[0], stdin=after[1])
            done = observe(self.twin, words, self.scratch, stdin)
            answers += [done.stdout] * (done.returncode == 0)
        return answers

    def run(self, words, stdin="", store=None):
        done = observe(store or self.store, words, self.scratch, stdin)
        self.tally["commands"] += 1
        self.tally["crashes caught"] += CRASH in done.stderr
        return done

    def judge(self, words, done, truths):
        if done.returncode == 0:
            assert done.stdout in truths, f"{words} printed something else"
            self.tally["right" if done.stdout == truths[0] else "of the commit before"] += 1
            return
        self.tally["refused"] += 1
        if words == LIST and done.stdout:
            known = [entry for truth in truths for entry in json.loads(truth)]
            assert all("error" in entry or entry in known for entry in json.loads(done.stdout))
        else:
            assert done.stdout == "", words

    def read(self, words):
        done = self.run(words)
        self.judge(words, done, self.truths(words))
        return done.returncode == 0

    def match(self, length):
        """An index entry that cannot be found looks absent, so a shorter match is no lie."""
        prompt = str([*range(length), -1])
        done, truths = self.run(MATCH, prompt), self.truths(MATCH, prompt)
        if done.returncode != 0 or done.stdout in truths:
            self.judge(MATCH, done, truths)
            return done.returncode == 0
        found = json.loads(done.stdout)
        # The whole match can also come with another reason, if a part of the index was unreadable.
        offers = {None: [0], "model": range(length + 1), "branch": range(61), "sliding": [4, 10]}
        assert found["tokens"] in offers.get(found["session"], []), "a match that is not there"
        self.tally["matches cut short"] += 1
        return False

    def verify(self, *words):
        done = self.run(("verify", "--json", *words))
        if not done.stdout:
            assert done.returncode == 1
            assert CRASH not in done.stderr
            return None, done
        result = json.loads(done.stdout)
        assert result["ok"] == (done.returncode == 0)
        assert result["ok"] == (not result["problems"] and not result.get("lost"))
        return result, done

    def try_reading(self, random):
        one, other = random.sample(SESSIONS, 2)
        damaged = self.file.read_bytes()
        queries = [dump("chat"), dump(one), ("export", other), ("show", one, "--json")]
        older = self.tally["of the commit before"]
        answered = [self.read(words) for words in [*queries, ("show", "--json")]]
        answered.append(self.match(random.choice((70, 100))))
        answered.append(self.tally["of the commit before"] == older)
        self.verify(other)
        result, _ = self.verify()
        assert all(answered) or not (result and result["ok"]), "verify missed the damage"
        assert self.file.read_bytes() == damaged

    def try_gc(self, random: Random) -> None:
        """It passes over sessions that it cannot read, so what goes may differ from the twin's."""
        names = ["branch", *random.sample(SESSIONS, 3)]
        sound = {name for name in names if self.read(("export", name))}
        done = self.run(("gc", "--json", *random.choice([(), ("--max-size", "30K")])))
        self.tally["gcs done" if done.returncode == 0 else "gcs refused"] += 1
        dropped = json.loads(done.stdout)["dropped"] if done.stdout else []
        gone = {entry["name"] for entry in dropped}
        assert gone <= set(SESSIONS) - {"branch"}
        for name in names:
            if name in gone:
                assert self.run(("export", name)).returncode == 1
            elif not self.read(("export", name)) and name in sound:
                # Only one that failed can have dropped a session without saying so.
                assert done.returncode == 1, "gc erased sound data"
                assert "--max-size" in done.args, "gc erased sound data"

    def try_writing(self, random):
        words, stdin, name = random.choice(self.writes)
        done = self.run(words, stdin)
        self.judge(words, done, self.truths(words, stdin))
        for query in (LIST, ("export", name), ("export", random.choice(SESSIONS))):
            changed, unchanged = self.truths(query, after=(words, stdin)), self.truths(query)
            truths = changed if done.returncode == 0 else unchanged
            self.judge(query, self.run(query), truths + changed * (CRASH in done.stderr))

    def try_repair(self, random):
        damaged = self.file.read_bytes()
        result, done = self.verify("--repair")
        if not result or result["ok"] or result["remaining"]:
            assert self.file.read_bytes() == damaged
            assert not result or result["ok"] or "--repair --into" in done.stderr
            self.tally["repairs not needed" if result and result["ok"] else "repairs refused"] += 1
            return
        self.tally["repairs made"] += 1
        mended = {finding["session"] for finding in result["repaired"]} & set(SESSIONS)
        left = set(self.store.names())
        unnamed = sum("deleted" in finding["message"] for finding in result["repaired"])
        assert len(set(SESSIONS) - left) <= unnamed
        for name in left - mended:
            # What a session shares depends on what was left of the others.
            shown = without_sharing(self.store.ok("show", name, "--json"))
            truths = map(without_sharing, self.truths(("show", name, "--json")))
            assert shown in truths, "a sound session was touched"
            assert self.read(("export", name)), "a sound session was touched"
        for name in left & mended:
            rest = self.store.ok(*dump(name))
            truths = self.truths(dump(name))
            if name == "sliding":
                truths = truths + self.truths(dump(name), after=(TO_CHECKPOINT, ""))
            assert any(truth.startswith(rest) for truth in truths)
        self.file.write_bytes(damaged)
        for name in mended | (set(SESSIONS) - left):
            assert self.run(("verify", name)).returncode == 1, "a sound session was touched"

    def try_salvage(self, random):
        damaged = self.file.read_bytes()
        new = Store(self.scratch / "new")
        shutil.rmtree(new.path, ignore_errors=True)
        result, _ = self.verify("--repair", "--into", new.path)
        assert self.file.read_bytes() == damaged
        copied = result["copied"] if result else []
        self.tally["salvages"] += 1
        self.tally["sessions salvaged"] += len(copied)
        assert set(copied) <= set(SESSIONS)
        assert len(copied) == len(SESSIONS) or not (result and result["ok"])
        if copied:
            assert new.ok("verify").startswith("ok")
            for name in {"chat", random.choice(copied)} & set(copied):
                assert self.run(("export", name), store=new).stdout in self.truths(("export", name))
        if missing := sorted(set(SESSIONS) - set(copied)):
            assert self.run(("export", random.choice(missing))).returncode == 1

    def try_file(self, data, random, turn):
        """Processes are what takes the time, so the kinds of trial take turns."""
        write_with_holes(self.file, data)
        self.read(LIST)
        self.trials[turn % len(self.trials)](random)
        assert disk_bytes(self.store) < len(self.commits[0]) + MOST_GROWTH, "the store grew"

    def try_seeds(self, seeds: range) -> None:
        file = LmdbFile(self.commits[0])
        failures = []
        for seed in seeds:
            random, data, damage = Random(seed), bytearray(file.data), DAMAGES[seed % len(DAMAGES)]
            what = damage(data, file, random)
            try:
                self.try_file(bytes(data), random, seed)
            except (AssertionError, TimeoutExpired) as failure:
                failures.append(f"seed {seed}, {damage.__name__}, {what}: {str(failure)[:300]}")
        print(f"\n{len(seeds)} files of {len(file.data)} bytes, {len(failures)} failed")
        print("\n".join(f"{count:8} {what}" for what, count in sorted(self.tally.items())))
        if failures:
            pytest.fail("\n".join(failures), pytrace=False)
        assert self.tally["right"] + self.tally["refused"] > len(seeds)


def seeds(usual: int) -> range:
    """KVKEEP_TEST_DAMAGES is the number of files for each store, and KVKEEP_TEST_FIRST_DAMAGE the
    seed of the first."""
    first = int(os.environ.get("KVKEEP_TEST_FIRST_DAMAGE", "0"))
    return range(first, first + int(os.environ.get("KVKEEP_TEST_DAMAGES", usual)))


@contextmanager
def scratch_directory() -> Iterator[Path]:
    """It is in memory if it can be, so meanwhile no file of any command can grow without end."""
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (LARGEST_FILE, limits[1]))
    try:
        with TemporaryDirectory(prefix="kvkeep-damage-", dir=memory) as path:
            yield Path(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
