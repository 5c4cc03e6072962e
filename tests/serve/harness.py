"""Runs llama-server as a user would, bare or behind `kvkeep serve`, on a free loopback port.

KVKEEP names the tool, LLAMA_BIN the folder of llama-server, KVKEEP_MODELS that of the tiny models,
and KVKEEP_REAL_MODEL the model "real".
"""

import http.client
import json
import os
import random
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from openai import OpenAI

T = TypeVar("T")

PATIENCE = 120  # seconds; only so that a hang fails instead of waiting for ever
FIVE = ["llama", "deepseek2", "gemma3", "mamba", "jamba"]
SMALL = ["--threads", "1", "--ctx-size", "4096", "--no-warmup", "--offline", "--fit", "off"]
# With these, how a prompt is cut into batches does not change the greedy answer.
EXACT = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
ENVIRONMENT |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def slot_version() -> int:
    """2 for build 9222."""
    header = Path(os.environ["LLAMA_BIN"], "../include/llama.h").read_text()
    return int(re.findall(r"#define LLAMA_STATE_SEQ_VERSION +(\d+)", header)[0])


def model_path(name: str) -> Path:
    if name == "real":
        return Path(os.environ["KVKEEP_REAL_MODEL"])
    return Path(os.environ["KVKEEP_MODELS"], f"{name}.gguf")


def tokens(count: int, seed: int = 0) -> list[int]:
    """Ids that every model has."""
    return random.Random(seed).choices(range(40, 120), k=count)


def text(length: int, seed: object = 0) -> str:
    """The tiny models read one token for each of its characters."""
    return "".join(random.Random(str(seed)).choices("abcdfgjklmopqsuvwxyz", k=length))


def run(*words: object) -> subprocess.CompletedProcess[str]:
    """The tool, to its end."""
    return subprocess.run(
        [os.environ["KVKEEP"], *map(str, words)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        env=ENVIRONMENT,
        timeout=PATIENCE,
        check=False,
    )


def kvkeep(*words: object) -> Any:
    """The JSON of a command that must succeed."""
    done = run(*words, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def until(look: Callable[[], T | None], complaint: Callable[[], str] = str) -> T:
    """The first true value that `look` gives."""
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < deadline, complaint()
        time.sleep(0.02)
    return found


def free_port() -> int:
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        return int(holder.getsockname()[1])


def process_state(pid: int) -> tuple[int, int] | None:
    """The parent and the session of a process that still runs."""
    with suppress(OSError):
        state, parent, _, session = Path(f"/proc/{pid}/stat").read_text().split(")")[-1].split()[:4]
        if state not in "ZX":
            return int(parent), int(session)
    return None


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


class Server:
    """With a `store` it is behind the proxy, which gets `options`. Later `flags` win over earlier
    ones. With no `model` it is a router. `wrapper` goes before the whole command. `with` starts it,
    and kills what is left at the end; in between it can be stopped and started again."""

    def __init__(
        self,
        model: str | None,
        *flags: object,
        store: Path | None = None,
        options: Sequence[object] = (),
        environment: Mapping[str, str] | None = None,
        wrapper: Sequence[object] = (),
        key: str | None = None,
    ) -> None:
        self.store = store
        self.key = key  # sent with each request that names no other
        self.port = free_port()
        # Not pytest's folder, whose path can be too long for a socket's.
        self._folder = tempfile.TemporaryDirectory(prefix="kvk-")
        self.log_path = Path(self._folder.name, "log")
        self.temporary = Path(self._folder.name, "tmp")  # its TMPDIR and XDG_RUNTIME_DIR
        self.temporary.mkdir(mode=0o700)
        self.environment = ENVIRONMENT | {"LLAMA_CACHE": f"{self._folder.name}/models"}
        self.environment |= dict.fromkeys(["TMPDIR", "XDG_RUNTIME_DIR"], str(self.temporary))
        self.environment |= environment or {}
        address = ["--host", "127.0.0.1", "--port", self.port]
        weights = ["--model", model_path(model)] if model else []
        words = [Path(os.environ["LLAMA_BIN"], "llama-server"), *weights, *SMALL, *flags]
        if store:
            words = [os.environ["KVKEEP"], "serve", store, *address, *options, "--", *words]
        else:
            words += address
        self.command = [str(word) for word in [*wrapper, *words]]
        self.process: subprocess.Popen[bytes]
        self._seen: list[int] = []  # an orphan in a session of its own shows no parentage

    def __enter__(self) -> "Server":
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *raised: object) -> None:
        self.close()

    def start(self, wait: bool = True) -> "Server":
        """Begins a new log, on the same port."""
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.environment,
                start_new_session=True,
            )
        self._seen = []
        if wait:
            until(self._is_healthy, self.log)
            self.descendants()
        return self

    def _is_healthy(self) -> bool:
        assert self.process.poll() is None, self.log()
        with suppress(ConnectionError):
            return self.request("GET", "/health").status == 200
        return False

    def descendants(self) -> list[int]:
        """The living processes that it started, also once it is dead itself."""
        pids = [int(path.name) for path in Path("/proc").glob("[0-9]*")]
        states = {pid: state for pid in pids if (state := process_state(pid))}
        family = [self.process.pid, *(pid for pid in self._seen if pid in states)]
        for member in family:
            family += [pid for pid in states if member in states[pid] and pid not in family]
        self._seen = family[1:]
        return self._seen

    def child(self) -> int:
        """The llama-server behind the proxy."""
        for pid in self.descendants():
            if Path(f"/proc/{pid}/exe").resolve().name == "llama-server":
                return pid
        raise AssertionError(self.log())

    def child_arguments(self) -> list[str]:
        return Path(f"/proc/{self.child()}/cmdline").read_text().split("\0")[:-1]

    def wait(self) -> int:
        """Its exit status, once it has ended and has left no process behind."""
        status = self.process.wait(PATIENCE)
        until(lambda: not self.descendants(), lambda: f"orphans: {self.descendants()}")
        return status

    def stop(self, number: int = signal.SIGTERM) -> int:
        """Signals the outer process alone."""
        self.descendants()
        self.process.send_signal(number)
        return self.wait()

    def kill(self) -> int:
        return self.stop(signal.SIGKILL)

    def interrupt(self) -> int:
        """Ctrl-C, which a terminal sends to the whole process group."""
        os.killpg(self.process.pid, signal.SIGINT)
        return self.wait()

    def kill_child(self) -> None:
        os.kill(self.child(), signal.SIGKILL)

    def close(self) -> None:
        """Prints the end of the log, which pytest shows if the test fails."""
        if hasattr(self, "process"):
            for pid in self.descendants():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                self.process.terminate()
                self.process.wait(5 if self.store else 0)
            self.process.kill()
            self.process.wait()
            print(self.log()[-6000:])
        self._folder.cleanup()

    def log(self) -> str:
        """Both processes' output since the last start."""
        return self.log_path.read_text(errors="replace")

    def lines(self, pattern: str = "^kvkeep", at_least: int = 0) -> list[str]:
        """The log's lines that hold the regular expression. It waits for `at_least` of them."""

        def found() -> list[str]:
            return [line for line in self.log().splitlines() if re.search(pattern, line)]

        until(lambda: len(found()) >= at_least, self.log)
        return found()

    def metrics(self, path: str = "/metrics") -> dict[str, float]:
        """By name, with any labels as written. The server's own need its flag --metrics."""
        answer = self.request("GET", path)
        assert answer.status == 200, answer.body
        samples = re.findall(r"^([^#\s].*) (\S+)$", answer.body.decode(), re.MULTILINE)
        return {name: float(value) for name, value in samples}

    def send(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> http.client.HTTPConnection:
        """Leaves the answer to the caller, who closes the connection. All but bytes go as JSON."""
        sent = {"Authorization": f"Bearer {self.key}"} if self.key and headers is None else {}
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
            sent["Content-Type"] = "application/json"
        link = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        try:
            link.request(method, path, body, sent | dict(headers or {}))
        except BaseException:
            link.close()
            raise
        return link

    def request(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> Answer:
        with closing(self.send(method, path, body, headers)) as link:
            response = link.getresponse()
            return Answer(response.status, response.headers, response.read())

    def post(self, path: str, **body: object) -> Any:
        """The JSON of a request that must succeed."""
        answer = self.request("POST", path, body)
        assert answer.status == 200, answer.body
        return answer.json()

    def complete(self, prompt: object, predict: int = 4, **more: object) -> Any:
        """A greedy answer, with "tokens", "content" and "timings"."""
        settings = {"temperature": 0, "ignore_eos": True, "return_tokens": True} | more
        return self.post("/completion", prompt=prompt, n_predict=predict, **settings)

    def client(self, key: str | None = None) -> "OpenAI":
        """The official client, for `with`. It is imported late, because that takes seconds."""
        from openai import DefaultHttpxClient, OpenAI

        return OpenAI(
            base_url=f"http://127.0.0.1:{self.port}/v1",
            api_key=key or self.key or "none",
            max_retries=0,
            timeout=PATIENCE,
            http_client=DefaultHttpxClient(trust_env=False),
        )
