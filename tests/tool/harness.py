"""Runs the tool as a user would."""

import json
import os
import resource
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

PATIENCE = 120  # seconds; only so that a hang fails instead of waiting for ever
CRASH = "stopped by a crash"


def command_line(*words):
    plain = [word if isinstance(word, bytes) else str(word) for word in words]
    return [str(Path(os.environ["KVKEEP"]).resolve()), *plain]


def run(*words, stdin=b"", stdout=subprocess.PIPE, **options):
    done = subprocess.run(
        command_line(*words),
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        stdout=stdout,
        stderr=subprocess.PIPE,
        timeout=PATIENCE,
        check=False,
        **options,
    )
    done.stdout = (done.stdout or b"").decode()
    done.stderr = done.stderr.decode()
    return done


def ok(*words, **options):
    """The output of a command that must succeed without a remark."""
    done = run(*words, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def refused(*words, code=1, **options):
    """The message of a command that must fail without a result."""
    done = run(*words, **options)
    assert (done.returncode, done.stdout) == (code, ""), done.stderr
    assert done.stderr.startswith("kvkeep: ")
    assert CRASH not in done.stderr
    return done.stderr


def start(*words, **options):
    """A running command, with SIGINT as in a foreground job even if the tests are not in one."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        command_line(*words),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **(pipes | options),
    )


def file_size_limit(size):
    """For preexec_fn: a full disk that needs no privileges."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def line(key, value=None, **more):
    return json.dumps({"key": key, "value": key if value is None else value, **more}) + "\n"


def counting(begin, end):
    """Token p has the key [p] and the value [10 p]."""
    return "".join(line([p], [10 * p]) for p in range(begin, end))


class Store:
    """Runs commands on one store: store.json("ls"), store.refused("rm", "chat")."""

    def __init__(self, path):
        self.path = path

    def run(self, command, *words, **options):
        return run(command, self.path, *words, **options)

    def ok(self, command, *words, **options):
        return ok(command, self.path, *words, **options)

    def start(self, command, *words, **options):
        return start(command, self.path, *words, **options)

    def json(self, command, *words, **options):
        return json.loads(self.ok(command, "--json", *words, **options))

    def refused(self, command, *words, **options):
        """Also checks that the store is as it was, or is still not there."""
        before = self.contents()
        message = refused(command, self.path, *words, **options)
        assert self.contents() == before
        return message

    def contents(self):
        if not self.path.exists():
            return None
        return {name: self.json("show", "--", name) for name in self.names()}

    def names(self):
        return [entry["name"] for entry in self.json("ls")]

    def data(self):
        return (self.path / "data.mdb").read_bytes()

    @contextmanager
    def edit(self):
        data = bytearray(self.data())
        yield data
        (self.path / "data.mdb").write_bytes(data)

    def damage(self, found):
        """Flips a bit in every copy of these bytes."""
        with self.edit() as data:
            assert found in data
            data[:] = data.replace(found, bytes([found[0] ^ 1]) + found[1:])
