"""The proxy's life: its addresses, its server's process, and its store."""

import fcntl
import json
import os
import signal
import socket
import stat
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from harness import Server, free_port, kvkeep, model_path, run, tokens, until
from scripted import scripted

sys.path.append(str(Path(__file__).parents[1] / "tool"))
from lmdb_file import DUPLICATES, NODE_FLAGS_AT, LmdbFile

ECHO = 0.3  # seconds after which another signal is no longer taken for the same one


def without_address(server: Server) -> Server:
    del server.command[3:7]
    return server


def leftovers(server: Server) -> list[Path]:
    return list(server.temporary.iterdir())


def listening_ports(pid: int) -> list[int]:
    sockets = {str(fd.readlink()) for fd in Path(f"/proc/{pid}/fd").iterdir() if fd.exists()}
    rows = [
        row.split() for f in Path("/proc/net").glob("tcp*") for row in f.read_text().split("\n")
    ]
    own = [row for row in rows if row and row[3] == "0A" and f"socket:[{row[9]}]" in sockets]
    return [int(row[1].split(":")[1], 16) for row in own]


def test_server_is_private_even_if_it_is_given_an_address(store: Path) -> None:
    environment = {"LLAMA_ARG_HOST": "127.0.0.1", "LLAMA_ARG_PORT": str(free_port())}
    server = without_address(Server("llama", store=store, environment=environment))
    server.command += ["--port", str(server.port)]
    with server:
        assert listening_ports(server.process.pid) == [server.port]
        assert listening_ports(server.child()) == []
        (folder,) = leftovers(server)
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        assert server.lines("model loaded", 1)
        assert server.interrupt() == 0
        assert leftovers(server) == []


def test_own_options_win_and_json_gives_the_addresses(store: Path) -> None:
    with closing(scripted(store, "--host", "nonsense", "--port", "1")) as server:
        path = server.temporary / "own.sock"
        server.command[3:7] = ["--host", f"localhost,{path}", "--port", "0", "--json"]
        for end in server.kill, server.stop:
            server.start(wait=False).lines("ready at", 2)
            (port,) = listening_ports(server.process.pid)
            urls = json.loads(server.lines("^{")[0])["urls"]
            assert urls == [f"http://127.0.0.1:{port}", f"unix://{path}"]
            with socket.socket(socket.AF_UNIX) as link:
                link.connect(str(path))
                link.sendall(b"GET /health HTTP/1.0\r\n\r\n")
                assert b" 200 " in link.recv(100)
            end()
        assert leftovers(server) == []


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("--port 65536 -- true", 2, "not a port"),
        ("--budget 0 -- true", 2, "above 0"),
        ("llama-server -m model.gguf", 2, "goes after --"),
        ("--port 0 -- /missing/llama-server", 1, "cannot run /missing/llama-server: No such"),
        ("--port 0 -- -m model.gguf", 1, "give STORE and then the program"),
        ("--port 0 -- false", 1, "false exited with status 1"),
        ("--port 0 -- true --ssl-key-file k", 1, "needs both"),
        ("--port 0 -- true --api-key-file /dev/stdin", 1, "only once"),
    ],
)
def test_failure_to_start_names_its_cause(store: Path, words: str, status: int, cause: str) -> None:
    done = run("serve", store, *words.split())
    last = [line for line in done.stderr.splitlines() if line.startswith("kvkeep: ")][-1]
    assert (done.returncode, cause in last, store.exists()) == (status, True, False), done.stderr


def test_servers_output_passes_in_whole_lines(store: Path) -> None:
    script = "echo out; printf 'one, ' >&2; printf 'two\\nlast' >&2"
    words = [os.environ["KVKEEP"], "serve", str(store), "--port", "0", "--", "sh", "-c", script]
    reader, writer = socket.socketpair(type=socket.SOCK_SEQPACKET)  # keeps each write apart
    with reader:
        with writer:
            done = subprocess.run(
                words, stdout=subprocess.PIPE, stderr=writer.fileno(), check=False
            )
        writes = list(iter(lambda: reader.recv(1 << 16), b""))
    assert done.stdout == b"out\n"
    assert [part for part in writes if not part.startswith(b"kvkeep: ")] == [b"one, two\n", b"last"]
    assert writes[-1] == b"kvkeep: sh exited with status 0\n"


def test_port_in_use_is_a_failure_that_leaves_nothing(store: Path) -> None:
    with closing(scripted(store)) as server, socket.create_server(("127.0.0.1", server.port)):
        assert server.start(wait=False).wait() == 1
        assert server.lines(f"cannot listen on http://127.0.0.1:{server.port}: .*in use")
        assert (leftovers(server), store.exists()) == ([], False)


@pytest.mark.parametrize("source", ["--tools all", "-ag", "LLAMA_ARG_AGENT", "config.ini"])
def test_tools_need_a_key_beyond_loopback(store: Path, tmp_path: Path, source: str) -> None:
    """The address is checked before anything listens, and the missing TLS files stop it next."""
    (tmp_path / "llama.cpp").mkdir()
    section = "*" if source == "config.ini" else "other"
    (tmp_path / "llama.cpp/config.ini").write_text(f"[{section}]\ntools = all ; remark\n")
    environment = {"XDG_CONFIG_HOME": str(tmp_path), source: "1"}
    flags = source.split() if source[0] == "-" else []
    flags += ["--host", "0.0.0.0", "--ssl-key-file", "/missing", "--ssl-cert-file", "/missing"]
    for more, cause in [([], "tools would be open"), (["--api-key", "k"], "/missing: No such")]:
        server = without_address(scripted(store, *flags, *more, environment=environment))
        with closing(server):
            assert server.start(wait=False).wait() == 1
            assert server.lines(cause)


def test_only_looking_passes_while_the_model_loads(store: Path) -> None:
    with closing(scripted(store, "--load")) as server:
        server.start(wait=False).lines("listening on", 1)
        until(lambda: server.request("GET", "/index.html").status == 418)
        for method, path in [("GET", "/health"), ("GET", "/v1/health"), ("POST", "/completion")]:
            answer = server.request(method, path)
            assert (answer.status, answer.json()["error"]["message"]) == (503, "Loading model")
        server.request("GET", "/release")
        until(lambda: server.request("GET", "/health").status == 200)
        assert server.request("POST", "/other").status == 418


def test_stop_while_the_model_loads(store: Path) -> None:
    with closing(scripted(store, "--load")) as server:
        server.start(wait=False).lines("listening on", 1)
        assert (server.stop(), leftovers(server)) == (0, [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_ends_the_requests_in_progress(store: Path, number: int) -> None:
    server = scripted(store, wrapper=["env", "--default-signal=HUP"])
    with server, closing(server.send("GET", "/silence")):
        until(lambda: server.request("GET", "/state").json()["silent"])
        assert (server.stop(number), leftovers(server)) == (0, [])


def test_ctrl_c_during_an_answer_saves_the_prompt(store: Path) -> None:
    body = {"prompt": tokens(200), "stream": True, "ignore_eos": True, "n_predict": 3800}
    with Server("llama", store=store) as server:
        with closing(server.send("POST", "/completion", body)) as link:
            link.getresponse().readline()
            server.process.terminate()  # as a wrapper does that passes the signal on
            assert server.interrupt() == 0
        assert max(session["position"] for session in kvkeep("ls", store)) >= 200


def test_second_signal_does_not_wait_for_the_server(store: Path) -> None:
    with scripted(store, "--stubborn") as server:
        server.process.terminate()
        server.lines("^ignored", 1)
        time.sleep(ECHO)
        server.stop()
        assert leftovers(server) == []


def test_second_signal_does_not_wait_for_the_saves(store: Path) -> None:
    with closing(scripted(store, "--stall")) as server:
        server.start(wait=False).lines("listening on", 1)
        until(lambda: server.request("GET", "/state").json().get("silent"))
        assert server.request("GET", "/health").status == 503
        server.process.terminate()
        server.lines("Ctrl-C again", 1)
        time.sleep(ECHO)
        assert (server.stop(), leftovers(server)) == (1, [])
        assert server.lines("stopped at once")


@pytest.mark.parametrize("victim", ["proxy", "group", "server"])
def test_kill_leaves_no_process_and_no_file(store: Path, victim: str) -> None:
    with scripted(store, "--stubborn") as server:
        until(lambda: len(server.descendants()) == 4)
        names = {Path(f"/proc/{pid}/comm").read_text()[:6]: pid for pid in server.descendants()}
        pids = {
            "proxy": server.process.pid,
            "group": -server.process.pid,
            "server": names["python"],
        }
        os.kill(pids[victim], signal.SIGKILL)
        assert server.wait() == (1 if victim == "server" else -signal.SIGKILL)
        assert leftovers(server) == []
        assert bool(server.lines("was ended by signal 9")) == (victim == "server")


def test_models_of_a_router_die_with_the_proxy(store: Path, tmp_path: Path) -> None:
    (tmp_path / "tiny.gguf").symlink_to(model_path("llama"))
    with Server(None, "--models-dir", tmp_path, store=store) as server:
        server.complete(tokens(10), model="tiny")
        assert len(server.descendants()) >= 3
        server.kill()
        assert leftovers(server) == []


def test_models_of_a_router_take_the_key_of_the_environment(store: Path, tmp_path: Path) -> None:
    (tmp_path / "tiny.gguf").symlink_to(model_path("llama"))
    environment = {"LLAMA_API_KEY": "k"}
    with Server(None, "--models-dir", tmp_path, store=store, key="k", environment=environment) as s:
        s.complete(tokens(10), model="tiny")
        assert s.lines(r"10 tokens, 0 reused", 1)
        (s.port,) = [port for pid in s.descendants() for port in listening_ports(pid)]
        assert [s.request("GET", "/slots", None, h).status for h in ({}, None)] == [401, 200]


def test_next_start_removes_what_a_kill_of_everything_left(store: Path) -> None:
    with scripted(store) as server:
        for pid in server.descendants():
            if "janitor" in Path(f"/proc/{pid}/comm").read_text():
                os.kill(pid, signal.SIGKILL)
        server.kill()
        (abandoned,) = leftovers(server)
        (own,) = leftovers(server.start())
        assert own != abandoned
        with scripted(store, environment={"TMPDIR": str(server.temporary)}):
            assert own in leftovers(server)


def test_budget_is_given_to_a_new_store_alone(store: Path) -> None:
    def budget_after(*options: str) -> int | None:
        with scripted(store, options=options) as server:
            assert server.lines(r"store .*, budget (none|[\d.]+ [MGT]iB)")
        budget: int | None = kvkeep("budget", store)["budget"]
        return budget

    first = budget_after()
    disk = os.statvfs(store)
    assert first
    assert 0.4 < first / (min(disk.f_blocks / 10, disk.f_bavail / 2) * disk.f_frsize) < 1.1
    assert [budget_after("--budget", "3G"), budget_after()] == [3 << 30, 3 << 30]
    assert [budget_after("--budget", "none"), budget_after()] == [None, None]


def test_store_that_cannot_be_opened_costs_a_line(store: Path) -> None:
    store.mkdir()
    (store / "data.mdb").write_bytes(b"not a store" * 1000)
    with Server("llama", store=store) as server:
        assert len(server.complete(tokens(50))["tokens"]) == 4
        assert server.lines("serving without a cache: .*store")
        assert server.metrics()["kvkeep_store_up"] == 0
        assert server.stop() == 0


def test_crash_in_lmdb_costs_no_answer(store: Path) -> None:
    with Server("llama", store=store) as server:
        expected = server.complete(tokens(300))["tokens"]
        server.stop()
        data = bytearray((store / "data.mdb").read_bytes())
        for page in LmdbFile(data).pages:
            for node in page.nodes if (page.tree, page.kind) == ("data", "leaf") else []:
                data[node.start + NODE_FLAGS_AT] |= DUPLICATES
        (store / "data.mdb").write_bytes(data)
        server.start()
        assert [server.complete(tokens(300))["tokens"] for _ in range(2)] == [expected] * 2
        assert server.lines("stopped by a crash.*--repair")
        assert server.stop() == 0


@pytest.mark.parametrize("byte", [0, 2], ids=["opening", "writing"])
def test_process_that_holds_the_store_is_not_waited_for(store: Path, byte: int) -> None:
    kvkeep("budget", store, "1G")
    with (store / "data.mdb").open("r+b") as data:
        fcntl.lockf(data, fcntl.LOCK_EX, 1, byte)
        with scripted(store, options=["--budget", "2G"]) as server:
            assert server.lines(f"is busy: process {os.getpid()}")
