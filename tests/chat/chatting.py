"""Drives kvkeep-chat: one turn at a time, or through a pseudo-terminal."""

import json
import os
import pty
import select
import subprocess
from pathlib import Path

ARCHITECTURES = ["llama", "gemma3", "deepseek2", "mamba", "jamba"]
HEADER = 1 + len("assistant\n")  # tokens before a tiny model's answer
PATIENCE = 120

# BLAS has threads of its own, which spin.
ENVIRONMENT = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "TERM": "xterm", "NO_COLOR": "1"}


def tiny(name):
    return Path(os.environ["KVKEEP_MODELS"]) / f"{name}.gguf"


def other_libllama(directory, libraries):
    """A search path on which those libraries are of the build that this chat was not built for.
    Release 1.0.0 has sonames of its own, but all the builds before it share theirs."""
    own = Path(os.environ["LLAMA_BIN"]).parent
    other = own.with_name("llama" if own.name != "llama" else "llama-1.0.0") / "lib"
    for name in libraries:
        for soname in (own / "lib").glob(f"{name}.so.?"):
            (directory / soname.name).symlink_to(other / f"{name}.so")
    return f"{directory}:{other}"


def run(*arguments, stdin=b"", **options):
    options.setdefault("env", ENVIRONMENT)
    command = [os.environ["KVKEEP_CHAT"], *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, timeout=PATIENCE, **options)


class Chat:
    """Greedy decoding with one model in one store."""

    def __init__(self, store, model, *options):
        self.store = store
        self.arguments = [model, "--store", store, "--threads", "1", "--temperature", "0"]
        self.arguments += ["--max-tokens", "20", "--context", "1024", *options]

    def run(self, *arguments, **options):
        return run(*self.arguments, *arguments, **options)

    def json(self, *arguments, **options):
        result = self.run("--json", *arguments, **options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def refusal(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.returncode == 1, result.stderr
        return result.stderr.decode()

    def said(self, *arguments):
        return [message["content"] for message in self.json("--show", *arguments)["messages"]]

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        command = [os.environ["KVKEEP_CHAT"], *self.arguments, *arguments]
        return subprocess.Popen(command, env=ENVIRONMENT, **options)

    def tool(self, verb, *arguments, stdin=b""):
        command = [os.environ["KVKEEP"], verb, self.store, *arguments, "--json"]
        result = subprocess.run(command, input=stdin, capture_output=True, timeout=PATIENCE)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def names(self):
        return [session["name"] for session in self.tool("ls")]


class Terminal:
    def __init__(self, chat, *arguments):
        self.fd, other_end = pty.openpty()
        self.process = chat.start(*arguments, stdin=other_end, stdout=other_end, stderr=other_end)
        os.close(other_end)
        self.unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.fd)

    def until(self, expected):
        """What appears up to the end of `expected`."""
        while expected not in self.unread:
            assert select.select([self.fd], [], [], PATIENCE)[0], self.unread
            self.unread += os.read(self.fd, 4096)
        before, _, self.unread = self.unread.partition(expected)
        return (before + expected).decode()

    def prompt(self):
        return self.until(b"\r\n\x1b[?2004h> ")

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def enter(self, line):
        self.type(line + "\n")
        return self.prompt()

    def quit(self):
        self.type("\x04")
        return self.process.wait(PATIENCE)
