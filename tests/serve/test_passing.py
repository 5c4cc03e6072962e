"""What passes through the proxy is what was sent, and what does not is refused in the server's
own form."""

import http.client
import json
import re
import socket
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import pytest

from harness import PATIENCE, Answer, Server, free_port, slot_version, tokens, until
from scripted import scripted

MIB = 1 << 20
KEY = {"Authorization": "Bearer second"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
UPGRADE = (
    b"Host: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
    b"Sec-WebSocket-Key: MDEyMzQ1Njc4OWFiY2RlZg==\r\n"
)


@pytest.fixture(scope="module")
def pair(tmp_path_factory: pytest.TempPathFactory) -> Iterator[tuple[Server, Server]]:
    """A bare server and a proxied one, whose environment names a proxy that is not there."""
    site = tmp_path_factory.mktemp("site")
    (site / "index.html").write_text("<p>page</p>")
    (site / "large.bin").write_bytes(bytes(range(256)) * 8192)
    flags = ["--api-prefix", "/p", "--api-key", "first,second", "--path", site]
    nowhere = dict.fromkeys(["http_proxy", "ALL_PROXY"], f"socks5://127.0.0.1:{free_port()}")
    bare = Server("llama", *flags)
    proxied = Server("llama", *flags, store=site.parent / "passing", environment=nowhere)
    with ExitStack() as stack:
        for server in bare, proxied:
            stack.callback(server.close)
            server.start(wait=False)
        for server in bare, proxied:
            server.lines("listening on", 1)
        until(
            lambda: all(
                s.request("GET", "/p/health", None, KEY).status == 200 for s in (bare, proxied)
            )
        )
        yield bare, proxied


@pytest.fixture(scope="module")
def echo(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    with scripted(tmp_path_factory.mktemp("echo") / "store") as server:
        yield server


def state(server: Server) -> Any:
    return server.request("GET", "/state").json()


def connect(server: Server) -> socket.socket:
    return socket.create_connection(("127.0.0.1", server.port), PATIENCE)


def answer_on(link: socket.socket) -> Answer:
    with http.client.HTTPResponse(link) as response:
        response.begin()
        return Answer(response.status, response.headers, response.read())


def raw(server: Server, request: bytes) -> Answer:
    with connect(server) as link:
        link.sendall(request)
        return answer_on(link)


def read_until(link: socket.socket, end: bytes) -> bytes:
    data = b""
    while not data.endswith(end):
        more = link.recv(1)
        assert more, data
        data += more
    return data


def refusal(answer: Answer) -> int:
    error = answer.json()["error"]
    assert set(error) == {"code", "message", "type"}
    assert error["code"] == answer.status
    return answer.status


def heap_mib(server: Server) -> int:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(r"RssAnon:\s+(\d+)", status)[0]) >> 10


@pytest.mark.parametrize(
    ("method", "path", "body", "headers", "status"),
    [
        ("GET", "/p/", None, KEY, 200),
        ("GET", "/p/large.bin", None, KEY, 200),
        ("HEAD", "/p/large.bin", None, KEY, 200),
        ("GET", "/p/large.bin", None, KEY | {"Range": "bytes=5-300"}, 206),
        ("GET", "/p/missing", None, KEY, 404),
        ("GET", "/props", None, KEY, 404),
        ("GET", "/p/props", None, {}, 401),
        ("POST", "/p/completion", {"prompt": "a"}, {"Authorization": "Bearer third"}, 401),
        ("POST", "/p/tokenize", {"content": "é"}, {"X-Api-Key": "first"}, 200),
        ("POST", "/p/%74okenize?a=%20", {"content": "a"}, KEY | {"Origin": "http://a.test"}, 200),
        ("OPTIONS", "/p/v1/chat/completions", None, {"Origin": "http://a.test"}, 200),
        ("POST", "/p/v1/chat/completions", {"messages": 1}, KEY, 400),
        ("POST", "/p/v1/chat/completions", b'{"messages": [', KEY, None),
        ("POST", "/p/completion", b"", KEY, None),
        ("POST", "/p/completion", b"[" * 5000, KEY, None),
        ("POST", "/p/completion", {"prompt": tokens(5000)}, KEY, 400),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_answer_is_the_bare_servers(
    pair: tuple[Server, Server],
    method: str,
    path: str,
    body: object,
    headers: dict[str, str],
    status: int | None,
) -> None:
    def essence(server: Server) -> tuple[int, dict[str, str], bytes]:
        answer = server.request(method, path, body, headers)
        hop = {"Date", "Keep-Alive", "Connection"}
        return (
            answer.status,
            {k: v for k, v in answer.headers.items() if v and k not in hop},
            answer.body,
        )

    bare, proxied = map(essence, pair)
    assert proxied == bare
    assert bare[0] == status if status else bare[0] >= 400


def test_refused_body_is_not_taken_for_the_next_request(pair: tuple[Server, Server]) -> None:
    with closing(http.client.HTTPConnection("127.0.0.1", pair[1].port, timeout=PATIENCE)) as link:
        for headers, status in [({}, 401), (KEY, 200)] * 3:
            link.request("POST", "/p/tokenize", json.dumps({"content": "a" * 20000}), headers)
            response = link.getresponse()
            assert (response.status, bool(response.read())) == (status, True)


@pytest.mark.parametrize(
    ("target", "body"),
    [
        ("/p/slots/0?action=save", ""),
        ("/p/slots/0?action=restore", ""),
        ("/p/%73lots/0?%61ction=s%61ve", ""),
        ("/p/%u0073lots/0?action=%u0073ave", ""),
        ("/p/slots/0?action=erase&action=save", ""),
        ("/p/slots/0%3Faction=s%2561ve", ""),
        ("/p/slots/0?action=erase", "&action=save&"),
    ],
)
def test_slot_files_are_out_of_reach(pair: tuple[Server, Server], target: str, body: str) -> None:
    form = json.dumps({"filename": "mine", "more": body}).encode()
    assert refusal(pair[1].request("POST", target, form, KEY | FORM)) == 501
    assert not list(pair[1].temporary.glob("*/mine"))


def test_slots_can_be_listed_and_erased(pair: tuple[Server, Server]) -> None:
    assert pair[1].request("GET", "/p/slots", None, KEY).json()[0]["id"] == 0
    assert "n_erased" in pair[1].request("POST", "/p/slots/0?action=erase", {}, KEY).json()


def test_real_websocket_handshake_is_the_bare_servers(pair: tuple[Server, Server]) -> None:
    def status(server: Server, key: bytes) -> bytes:
        with connect(server) as link:
            link.sendall(b"GET /p/v1/realtime HTTP/1.1\r\n%sX-Api-Key: %s\r\n\r\n" % (UPGRADE, key))
            return read_until(link, b"\r\n\r\n").split()[1]

    agreed = b"404" if slot_version() == 2 else b"101"
    assert [status(server, b"first") for server in pair] == [agreed, agreed]
    assert [status(server, b"wrong") for server in pair] == [b"401", b"401"]


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE", "PATCH"])
def test_request_arrives_as_it_was_sent(echo: Server, method: str) -> None:
    line = f"{method} /a/../b%2F//c?x=%20+&x=&y HTTP/1.1"
    head = f"{line}\r\nHost: h\r\nX-A: 1\r\nX-A: 2\r\nEmpty:\r\nTransfer-Encoding: chunked\r\n\r\n"
    answer = raw(echo, head.encode() + b"2\r\n\0\xff\r\n1\r\n\n\r\n0\r\n\r\n")
    sent = [["Host", "h"], ["X-A", "1"], ["X-A", "2"], ["Empty", ""], ["Content-Length", "3"]]
    assert (answer.status, answer.json()) == (418, [line, sent, "00ff0a", 3])
    assert answer.headers.get_all("Set-Cookie") == ["a", "b"]
    assert answer.headers["Content-Encoding"] == "odd"


def test_one_connection_serves_many_requests(echo: Server) -> None:
    with connect(echo) as link:
        counts = set()
        for _ in range(10):
            link.sendall(b"GET /state HTTP/1.1\r\nHost: h\r\n\r\n")
            counts.add(answer_on(link).json()["connections"])
    assert len(counts) == 1


@pytest.mark.parametrize("size", [1, 4 * MIB])
def test_kept_connection_that_the_server_closes_costs_no_request(echo: Server, size: int) -> None:
    with connect(echo) as link:
        for path, status in (b"/last", 200), (b"/next", 418):
            link.sendall(b"POST %s HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % (path, size))
            link.sendall(bytes(size))
            assert answer_on(link).status == status


def test_piece_arrives_before_the_next_is_made(echo: Server) -> None:
    with closing(echo.send("GET", "/stream/wait")) as link:
        response = link.getresponse()
        assert response.readline() == b"first\n"
        echo.request("GET", "/release")
        assert response.read() == b"second\n"


def test_answer_that_breaks_off_does_not_look_whole(echo: Server) -> None:
    with closing(echo.send("GET", "/stream/break")) as link:
        response = link.getresponse()
        echo.request("GET", "/release")
        with pytest.raises(http.client.IncompleteRead):
            response.read()


@pytest.mark.parametrize("path", ["/silence", "/stream/silence"])
def test_client_that_leaves_during_silence_is_noticed(echo: Server, path: str) -> None:
    before = state(echo)
    with closing(echo.send("POST", path, {})) as link:
        if "stream" in path:
            with link.getresponse() as response:
                response.readline()
        until(lambda: state(echo)["silent"] > before["silent"])
    until(lambda: state(echo)["hung_up"] > before["hung_up"])


def test_client_that_does_not_read_holds_the_server_back(echo: Server) -> None:
    with closing(echo.send("GET", "/stream/flood")):
        seen = [0]

        def stalled() -> bool:
            seen.append(state(echo)["flooded"])
            return seen[-1] > 0 and seen[-5:] == [seen[-1]] * 5

        until(stalled)
        assert seen[-1] < 64 * MIB


def test_websocket_passes_both_ways_until_it_is_closed(echo: Server) -> None:
    before = state(echo)["hung_up"]
    with connect(echo) as link:
        link.sendall(b"GET /socket HTTP/1.1\r\n" + UPGRADE + b"\r\n")
        assert b"\r\nSec-WebSocket-Accept: a=\r\n" in read_until(link, b"\r\n\r\nhello")
        link.sendall(message := bytes(50_000) + b"end")
        assert read_until(link, b"end") == message
    until(lambda: state(echo)["hung_up"] > before)


def test_large_request_is_refused_before_its_body(echo: Server) -> None:
    head = b"POST /a HTTP/1.1\r\nHost: h\r\nOrigin: o\r\nContent-Length: %d\r\n\r\n" % (1 << 40)
    answer = raw(echo, head)
    assert (refusal(answer), answer.headers["Access-Control-Allow-Origin"]) == (413, "o")


def test_limit_of_a_body_is_the_servers(echo: Server) -> None:
    assert echo.request("POST", "/a", bytes(100 * MIB)).json()[3] == 100 * MIB
    assert refusal(echo.request("POST", "/a", bytes(100 * MIB + 1))) == 413
    head = b"POST /a HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n"
    chunk = b"%x\r\n%s\r\n" % (MIB, bytes(MIB))
    assert refusal(raw(echo, head + chunk * 101 + b"0\r\n\r\n")) == 413
    until(lambda: heap_mib(echo) < 50)


def test_json_is_bounded_by_what_it_takes_once_parsed(echo: Server) -> None:
    many = b"{}," * 1_000_000
    assert refusal(echo.request("POST", "/completion", b' {"a\\\\":[%s0]}' % many)) == 413
    for body in b'{"a\\"%s":0}' % many, b"--form" + many, b'["\\':
        assert echo.request("POST", "/a", body).status == 418
    nearly = b"[%s0]" % many[300:]
    before = state(echo)["silent"]
    with ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(closing(echo.send("POST", "/silence", nearly)))
        until(lambda: state(echo)["silent"] == before + 2)
        assert refusal(echo.request("POST", "/a", nearly)) == 503
    until(lambda: echo.request("POST", "/a", nearly).status == 418)


def test_bodies_in_progress_are_bounded_together(echo: Server) -> None:
    body = bytes(90 * MIB)
    with ExitStack() as stack:
        links = [stack.enter_context(connect(echo)) for _ in range(7)]
        for link in links:
            link.sendall(b"POST /a HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % (len(body) + 1))
            link.sendall(body)
        assert heap_mib(echo) < 560
        links[-1].sendall(b".")
        assert refusal(answer_on(links[-1])) == 503
    until(lambda: heap_mib(echo) < 50)
    assert echo.request("POST", "/a", b"small").status == 418


@pytest.mark.parametrize(
    "head",
    [
        b"GET http://localhost/a HTTP/1.1",
        b"GET /a%00b HTTP/1.1",
        b"GET /a\x01 HTTP/1.1",
        b"GET /a HTTP/1.1\r\nX-A: a\x01b",
        b"GET /a HTTP/1.1\r\nContent-Length : 1",
    ],
)
def test_malformed_request_is_refused(echo: Server, head: bytes) -> None:
    assert raw(echo, head + b"\r\nHost: h\r\n\r\n").status == 400


def test_connections_are_bounded(echo: Server) -> None:
    with ExitStack() as stack:
        answered = 0
        for link in [stack.enter_context(connect(echo)) for _ in range(520)]:
            with suppress(ConnectionError):
                link.sendall(b"POST /slots/0?action=save HTTP/1.1\r\nHost: h\r\n\r\n")
                answered += answer_on(link).status == 501
        assert 500 < answered <= 512
    threads = Path(f"/proc/{echo.process.pid}/task")
    until(lambda: len(list(threads.iterdir())) < 10)
    assert echo.request("GET", "/a").status == 418


@pytest.mark.parametrize(
    "flags", [["--tools", "read_file"], ["--cors_origins", "http://a.test, http://ui.test:1"]]
)
def test_foreign_name_for_loopback_is_refused_where_origins_are_limited(
    echo: Server, store: Path, flags: list[str]
) -> None:
    def status(server: Server, host: str) -> int:
        return server.request("GET", "/a", None, {"Host": host}).status

    assert status(echo, "other.test") == 418
    with scripted(store, *flags) as server:
        assert {status(server, h) for h in ["other.test", "127.0.0.1.test", "ui.test"]} == {403}
        assert {status(server, h) for h in ["LocalHost:1", "127.0.0.2", "[::1]:1"]} == {418}
        assert status(server, "ui.test:1") == (403 if "--tools" in flags else 418)


def test_tls_ends_at_the_proxy(store: Path, tmp_path: Path) -> None:
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    )
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True)
    trust = ssl.create_default_context(cafile=certificate)
    environment = {"LLAMA_ARG_SSL_CERT_FILE": str(certificate)}
    with closing(scripted(store, "--ssl-key-file", key, environment=environment)) as server:
        server.start(wait=False).lines("ready at https://", 1)
        with trust.wrap_socket(connect(server), server_hostname="localhost") as link:
            link.sendall(b"GET /state HTTP/1.1\r\nHost: h\r\n\r\n")
            assert str(tmp_path / "key") not in (seen := answer_on(link).body.decode())
            assert "LLAMA_ARG_SSL" not in seen
            link.sendall(b"GET /socket HTTP/1.1\r\n" + UPGRADE + b"\r\nearly")
            read_until(link, b"\r\n\r\nhelloearly")
            assert server.stop() == 0
