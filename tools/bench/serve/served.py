"""A llama-server on loopback, bare or behind the proxy, as its client sees it."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PATIENCE = 3600  # seconds, for a long prompt on a slow machine
ANSWER_TOKENS = 8

Messages = list[dict[str, str]]


def insist(holds: bool, complaint: str) -> None:
    if not holds:
        sys.exit(f"bench_serve: {complaint}")


@dataclass(frozen=True)
class Answer:
    seconds: float  # from connecting to the first token
    computing: float  # those of them that the server spent on the prompt, by its own clock
    text: str
    computed: int  # of the prompt's tokens, for this request itself
    held: int  # by the slot afterwards


class Served:
    def __init__(self, port: int, process: subprocess.Popen[bytes], log: Path) -> None:
        self.port = port
        self.process = process
        start = time.perf_counter()
        while not self._is_healthy():
            alive = process.poll() is None and time.perf_counter() < start + PATIENCE
            insist(alive, f"{process.args!r} did not start:\n{log.read_text(errors='replace')}")
            time.sleep(0.01)
        self.seconds_to_start = time.perf_counter() - start

    @contextmanager
    def _request(self, path: str, body: object = None) -> Iterator[http.client.HTTPResponse]:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)) as link:
            if body is None:
                link.request("GET", path)
            else:
                link.request("POST", path, json.dumps(body).encode())
            response = link.getresponse()
            if body is not None and response.status != 200:
                insist(False, f"{path} gave {response.status}: {response.read()!r}")
            yield response

    def _is_healthy(self) -> bool:
        with suppress(ConnectionError), self._request("/health") as response:
            return response.status == 200
        return False

    def _post(self, path: str, **body: object) -> Any:
        with self._request(path, body) as response:
            return json.load(response)

    def count(self, messages: Messages) -> int:
        prompt = self._post("/apply-template", messages=messages)["prompt"]
        return len(self._post("/tokenize", content=prompt, add_special=True)["tokens"])

    def chat(self, messages: Messages) -> Answer:
        settings = {"temperature": 0, "max_tokens": ANSWER_TOKENS, "ignore_eos": True}
        body = {"messages": messages, "stream": True, **settings}
        first, text = 0.0, ""
        timings: dict[str, int] = {}
        start = time.perf_counter()
        with self._request("/v1/chat/completions", body) as response:
            for line in response:
                if line.startswith(b"data: {"):
                    chunk = json.loads(line.removeprefix(b"data: "))
                    insist("choices" in chunk, f"the answer broke off: {chunk}")
                    text += chunk["choices"][0]["delta"].get("content") or ""
                    timings = chunk.get("timings", timings)
                    if text and not first:
                        first = time.perf_counter() - start
        insist(bool(first and timings), "the answer had no text")
        held = timings["cache_n"] + timings["prompt_n"] + timings["predicted_n"] - 1
        return Answer(first, timings["prompt_ms"] / 1e3, text, timings["prompt_n"], held)

    def anonymous_bytes(self) -> int:
        """Of the outer process alone."""
        counts = Path(f"/proc/{self.process.pid}/smaps_rollup").read_text()
        return int(re.findall(r"^Anonymous: +(\d+) kB", counts, re.MULTILINE)[0]) * 1024


@contextmanager
def serve(
    server: list[str], proxy: list[str], scratch: Path, variables: Mapping[str, str] | None = None
) -> Iterator[Served]:
    """`proxy` is empty for the bare server."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
    address = ["--host", "127.0.0.1", "--port", str(port)]
    command = [*proxy, *address, "--", *server] if proxy else [*server, *address]
    environment = {name: value for name, value in os.environ.items() if name[:6] != "LLAMA_"}
    log = scratch / ("proxy.log" if proxy else "bare.log")
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command, stdout=output, stderr=output, env=environment | dict(variables or {})
        ) as process,
    ):
        try:
            yield Served(port, process, log)
        finally:
            process.terminate()
