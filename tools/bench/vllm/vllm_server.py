"""A `vllm serve` on loopback, with the daemon that its cache may need, as its client sees it."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PATIENCE = 600  # seconds
SILENCE = 0.3  # seconds without a write, after which a store counts as up to date
HOST = "127.0.0.1"
# Nothing reports on its use, or opens a socket to a public address to learn its own.
PRIVATE = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "LMCACHE_TRACK_USAGE": "false",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": HOST,
    "GLOO_SOCKET_IFNAME": "lo",
}
SETTINGS = {
    "VLLM_SERVER_DEV_MODE": "1",  # for /reset_prefix_cache
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "LD_PRELOAD": f"{sys.prefix}/lib/libtcmalloc_minimal.so.4",  # as vLLM advises on a CPU
}

Messages = list[dict[str, str]]


def insist(holds: bool, complaint: str) -> None:
    if not holds:
        sys.exit(f"bench_vllm: {complaint}")


def free_ports(count: int) -> list[int]:
    holders = [socket.create_server((HOST, 0)) for _ in range(count)]
    ports = [holder.getsockname()[1] for holder in holders]
    for holder in holders:
        holder.close()
    return ports


@contextmanager
def request(port: int, path: str, body: object = None) -> Iterator[http.client.HTTPResponse]:
    with closing(http.client.HTTPConnection(HOST, port, timeout=PATIENCE)) as link:
        if body is None:
            link.request("GET", path)
        else:
            link.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        response = link.getresponse()
        if body is not None and response.status != 200:
            insist(False, f"{path} gave {response.status}: {response.read()!r}")
        yield response


def parse_counters(metrics: str) -> Counter[str]:
    """kvkeep's counters in a page of /metrics, under names such as `saves skipped`."""
    counts: Counter[str] = Counter()
    for name, labels, value in re.findall(r"^vllm:kvkeep_(\w+)_total(.*) (\S+)$", metrics, re.M):
        if not name.endswith("seconds"):
            counts[" ".join([name, *re.findall(r'result="(.*?)"', labels)])] += int(float(value))
    return counts


@dataclass(frozen=True)
class Answer:
    seconds: float  # from connecting to the first token
    text: str
    prompt: int  # tokens
    reused: int  # those of them that the server did not compute


class Server:
    """Bare vLLM. It can be started again after a kill, and its store stays."""

    def __init__(self, name: str, command: Sequence[str], scratch: Path, package: Path) -> None:
        self.name = name
        self.command = command
        self.scratch = scratch
        self.package = package
        self.store = scratch / name
        self.port = 0
        self.leaders: list[subprocess.Popen[bytes]] = []

    def connect(self) -> dict[str, object] | None:
        """Starts what the connector needs, and gives its configuration."""
        return None

    def start(self) -> None:
        connector = self.connect()
        (self.port,) = free_ports(1)
        command = [*self.command, "--host", HOST, "--port", str(self.port)]
        if connector:
            command += ["--kv-transfer-config", json.dumps(connector | {"kv_role": "kv_both"})]
        self.launch(command, self.port, "/health")

    def launch(self, command: Sequence[str], port: int, health: str) -> None:
        # One of LMCache's variables could turn its coordinator on.
        inherited = {name: value for name, value in os.environ.items() if name[:8] != "LMCACHE_"}
        environment = SETTINGS | inherited | PRIVATE | {"PYTHONPATH": str(self.package)}
        log = self.scratch / f"{self.name}.log"
        with log.open("ab") as output:
            leader = subprocess.Popen(
                command, stdout=output, stderr=output, env=environment, start_new_session=True
            )
        self.leaders.append(leader)
        deadline = time.monotonic() + PATIENCE
        while leader.poll() is None and time.monotonic() < deadline:
            with suppress(ConnectionError), request(port, health) as response:
                if response.status == 200:
                    return
            time.sleep(0.05)
        insist(False, f"{self.name} did not start:\n{log.read_text(errors='replace')}")

    def signal(self, number: signal.Signals) -> None:
        for leader in self.leaders:
            with suppress(ProcessLookupError):
                os.killpg(leader.pid, number)

    def describe(self, file: str) -> dict[str, str]:
        """That file of /proc, by the id of each of the server's processes."""
        groups = {leader.pid for leader in self.leaders}
        texts = {}
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(ProcessLookupError, FileNotFoundError):
                if os.getpgid(int(process.name)) in groups:
                    texts[process.name] = (process / file).read_text()
        return texts

    def kill(self) -> None:
        """Also deletes its shared memory, which a kill leaves behind."""
        self.signal(signal.SIGSTOP)
        maps = self.describe("maps")
        # A semaphore is mapped under a name that it has since lost, so go by the inode.
        inodes = re.findall(r" (\d+) +/dev/shm/", "".join(maps.values()))
        unmapped = [f"__KMP_REGISTERED_LIB_{process}_{os.getuid()}" for process in maps]  # OpenMP's
        self.signal(signal.SIGKILL)
        while self.leaders:
            self.leaders.pop().wait()
        for entry in os.scandir("/dev/shm"):
            if str(entry.inode()) in inodes or entry.name in unmapped:
                Path(entry).unlink(missing_ok=True)

    def memory(self) -> int:
        """Bytes, without files' pages, which the kernel can take back."""
        counts = "".join(self.describe("smaps_rollup").values())
        return 1024 * sum(map(int, re.findall(r"^Pss_(?:Anon|Shmem): +(\d+)", counts, re.M)))

    def counters(self) -> Counter[str]:
        self.wake()  # a worker's counts travel with the output of a step
        with request(self.port, "/metrics") as response:
            return parse_counters(response.read().decode())

    def wake(self) -> None:
        self.complete([1], 1)

    def forget(self) -> None:
        """Empties vLLM's own prefix cache, which it refuses while a save holds blocks."""
        for _ in range(100):
            with request(self.port, "/reset_prefix_cache", {}) as response:
                if json.load(response)["success"]:
                    return
            self.wake()
        insist(False, f"{self.name} did not empty its prefix cache")

    def chat(self, messages: Messages, tokens: int) -> Answer:
        return self._ask("/v1/chat/completions", {"messages": messages, "max_tokens": tokens})

    def complete(self, ids: Sequence[int], tokens: int) -> Answer:
        body = {"prompt": ids, "max_tokens": tokens, "ignore_eos": True}
        return self._ask("/v1/completions", body | {"return_token_ids": True})

    def _ask(self, path: str, body: Mapping[str, object]) -> Answer:
        settings = {"temperature": 0, "stream": True, "stream_options": {"include_usage": True}}
        first, text = 0.0, ""
        usage: dict[str, Any] = {}
        start = time.perf_counter()
        with request(self.port, path, {**body, **settings}) as response:
            for line in response:
                if line.startswith(b"data: {"):
                    # vLLM sends nothing, not even the role, before it has a token.
                    first = first or time.perf_counter() - start
                    chunk = json.loads(line.removeprefix(b"data: "))
                    insist("choices" in chunk, f"{self.name}'s answer broke off: {chunk}")
                    for choice in chunk["choices"]:
                        text += choice.get("text") or choice.get("delta", {}).get("content") or ""
                    usage = chunk.get("usage") or usage
        insist(bool(usage), f"{self.name}'s answer broke off")
        reused = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
        return Answer(first, text, usage["prompt_tokens"], reused)

    def files(self) -> dict[Path, os.stat_result]:
        found = {}
        for path in self.store.rglob("*"):
            with suppress(FileNotFoundError):
                if path.is_file():
                    found[path] = path.stat()
        return found

    def drain(self) -> float:
        """Waits for background saves, and gives the seconds from now to their last write."""
        start = last = time.time()
        while (left := last + SILENCE - time.time()) > 0:
            time.sleep(left)
            last = max([last, *(status.st_mtime for status in self.files().values())])
        return last - start

    def sync(self, *, evict: bool = False) -> None:
        """Keeps the kernel from writing this store's pages in another server's turn."""
        for path in self.files():
            with path.open("rb") as file:
                os.fsync(file.fileno())
                if evict:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def fill_page_cache(self) -> None:
        for path in self.files():
            with path.open("rb") as file:
                while file.read(1 << 20):
                    pass


class Kvkeep(Server):
    def connect(self) -> dict[str, object]:
        return {
            "kv_connector": "KvkeepConnector",
            "kv_connector_module_path": "kvkeep.vllm",
            "kv_connector_extra_config": {"store": str(self.store)},
        }


class LMCache(Server):
    """The faster of its two ways through shared memory: vLLM maps the daemon's pool."""

    mode = "engine_driven"

    def connect(self) -> dict[str, object]:
        port, http_port = free_ports(2)
        disk = {"type": "fs_native", "base_path": str(self.store)}
        daemon = [sys.executable, "-m", "lmcache.cli.main", "server", "--host", HOST]
        daemon += ["--port", str(port), "--http-host", HOST, "--http-port", str(http_port)]
        daemon += ["--l1-size-gb", "2", "--eviction-policy", "LRU"]
        daemon += ["--l2-adapter", json.dumps(disk), "--supported-transfer-mode", self.mode]
        if self.mode == "engine_driven":
            daemon += ["--shm-name", f"lmcache_l1_pool_bench_{os.getpid()}", "--no-l1-use-lazy"]
        self.launch(daemon, http_port, "/healthcheck")
        return {
            "kv_connector": "LMCacheMPConnector",
            "kv_connector_module_path": "lmcache.integration.vllm.lmcache_mp_connector",
            "kv_connector_extra_config": {
                "lmcache.mp.host": f"tcp://{HOST}",
                "lmcache.mp.port": port,
                "lmcache.mp.mp_transfer_mode": self.mode,
                "lmcache.mp.save_decode_cache": True,
            },
        }


class LMCacheDriven(LMCache):
    """The way of its quick start for CPUs: the daemon maps vLLM's cache."""

    mode = "lmcache_driven"
