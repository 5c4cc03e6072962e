"""Runs commands on damaged copies of one store, and judges what they print."""

import json
import shutil
from collections import Counter
from functools import cache

import varied
from harness import CRASH, Store

SESSIONS = ["branch", "chat", "hybrid", "model", "sliding", "window", varied.LONG_NAME]
LAYERS = {"hybrid": ("--layer", 2), "model": ("--layer", 3, "--head", 1)}
LIST = ("ls", "--json")
TO_CHECKPOINT = ("trim", "sliding", "--rewind-to", 4)
MATCH = ("match", "--model", "tiny", "--json")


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
        done.stdout = str(json.loads(done.stdout) | {"file_bytes": None})
    if words == LIST and done.stdout:
        done.stdout = json.dumps([entry | {"used_ms": None} for entry in json.loads(done.stdout)])
    if words == ("compact",) and done.returncode == 0:
        done.stdout = "compacted"
    return done


class Campaign:
    def __init__(self, scratch):
        self.scratch = scratch
        (scratch / "exports").mkdir()
        self.store = Store(scratch / "store")
        self.file = self.store.path / "data.mdb"
        varied.fill(self.store, scratch)
        before = self.file.read_bytes()
        varied.last_commit(self.store)
        self.commits = [self.file.read_bytes(), before]
        self.twin = Store(shutil.copytree(self.store.path, scratch / "twin"))
        self.truths = cache(self.ask_twin)
        self.tally = Counter()
        # Each is a command, its input, and the session that it leaves changed.
        self.writes = [
            (("append", "chat", "--json"), varied.steps(200, 230, 8), "chat"),
            (("append", "window", "--window", 5), varied.steps(51, 52, 16, ids=True), "window"),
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
        offers = {None: [0], "model": range(length), "branch": range(61), "sliding": [4, 10]}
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
        answered = [self.read(words) for words in [*queries, ("show", "--json")]]
        answered.append(self.match(random.choice((70, 100))))
        self.verify(other)
        result, _ = self.verify()
        assert all(answered) or not (result and result["ok"]), "verify missed the damage"
        assert self.file.read_bytes() == damaged

    def try_gc(self, random):
        """It passes over sessions that it cannot read, so what goes may differ from the twin's."""
        done = self.run(("gc", "--max-size", "30K", "--json"))
        dropped = json.loads(done.stdout)["dropped"] if done.returncode == 0 else []
        gone = {entry["name"] for entry in dropped}
        assert gone <= set(SESSIONS) - {"branch"}
        for name in ("branch", random.choice(SESSIONS)):
            if name in gone:
                assert self.run(("export", name)).returncode == 1
            else:
                self.read(("export", name))

    def try_writing(self, random):
        if random.randrange(len(self.writes)) == 0:
            self.try_gc(random)
            return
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
        """Processes are what takes the time, so the four kinds of trial take turns."""
        self.file.write_bytes(data)
        self.read(LIST)
        trials = [self.try_reading, self.try_writing, self.try_repair, self.try_salvage]
        trials[turn % len(trials)](random)
