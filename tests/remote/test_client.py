"""The S3 client, as the tool shows it: settings, signatures, TLS, retries and listings."""

import base64
import itertools
import json
import shutil
import socket
import ssl
import subprocess
from urllib.parse import quote

import pytest
from seaweed import ACCESS_KEY, BUCKET, SECRET_KEY

from caches import OBJECTS, fill, rows
from harness import command_line, ok, refused
from proxy import HANG_UP, SILENCE, Proxy, Reply, error, once_each

pytestmark = pytest.mark.early

TOKEN = "FwoGZXIvYXdzEBYaDN+temporary/token=="
OLD = "<Size>1</Size><LastModified>2001-02-03T04:05:06.000Z</LastModified>"


def page(inside="", truncated="false"):
    body = f"<ListBucketResult>{inside}<IsTruncated>{truncated}</IsTruncated></ListBucketResult>"
    return Reply(body=body.encode())


def names(url):
    return [entry["name"] for entry in json.loads(ok("remote-ls", url, "--json"))]


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("AWS_ACCESS_KEY_ID", None, "set AWS_ACCESS_KEY_ID"),
        ("AWS_SECRET_ACCESS_KEY", None, "set AWS_SECRET_ACCESS_KEY"),
        ("AWS_SECRET_ACCESS_KEY", " \r\n", "set AWS_SECRET_ACCESS_KEY"),
        ("AWS_ACCESS_KEY_ID", "hunter2 hunter2", "cannot have a space"),
        ("AWS_SESSION_TOKEN", "hunter2\r\nX-Other: 1", "line break"),
        ("AWS_SESSION_TOKEN", "hunter2" * 3000, "past the limit"),
        ("AWS_REGION", "eu-west-1:s3", "such as eu-west-1"),
        ("AWS_CA_BUNDLE", "/no/such.pem", "/no/such.pem"),
        ("AWS_ENDPOINT_URL", "{host}", "must be a URL"),
        ("AWS_ENDPOINT_URL", "ftp://{host}", "must be a URL"),
        ("AWS_ENDPOINT_URL", "http://me:hunter2@{host}", "cannot have a user"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_setting_is_refused_before_any_request(
    proxy, here, monkeypatch, variable, value, cause
):
    if value is None:
        monkeypatch.delenv(variable)
    else:
        monkeypatch.setenv(variable, value.format(host=f"127.0.0.1:{proxy.server_port}"))
    message = here.refused("pull", "chat", f"s3://{BUCKET}")
    assert cause in message
    assert "hunter2" not in message
    assert proxy.seen == []


@pytest.mark.sanitized
@pytest.mark.parametrize(
    "rest", ["", "/p", "me:hunter2@b", "b//p", "b/p/../q", "b/.", "b/a\nb", "b/" + "p" * 401]
)
def test_bad_url_is_refused_before_any_request(proxy, rest):
    message = refused("remote-ls", f"s3://{rest}")
    assert "URL" in message
    assert "hunter2" not in message
    assert proxy.seen == []


def test_wrong_usage_has_its_own_status(proxy, remote):
    assert "s3://bucket" in refused("remote-ls", f"{proxy.endpoint}/{BUCKET}", code=2)
    assert "limit of 64" in refused("remote-ls", remote.url, "--connections", 65, code=2)


def test_settings_from_a_crlf_file_work(proxy, remote, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{proxy.endpoint}/\r")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", f" {ACCESS_KEY}\r")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", f"{SECRET_KEY}\r\n")
    monkeypatch.setenv("AWS_REGION", "us-east-1\r")
    assert names(remote.url) == []


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_wrong_credentials_are_refused_at_once(here, remote, monkeypatch, variable):
    fill(here, rows(4))
    monkeypatch.setenv(variable, "hunter2hunter2")
    message = here.refused("push", "chat", remote.url)
    assert "answered 403" in message
    assert "check the credentials" in message
    assert "tries" not in message
    assert "hunter2" not in message
    assert remote.sizes() == {}


def test_missing_bucket_is_named():
    assert 'no bucket "absent"' in refused("remote-ls", "s3://absent/prefix")


@pytest.mark.sanitized
@pytest.mark.parametrize(
    "reply",
    [
        error(400, "InvalidToken", f"The token {TOKEN} is malformed"),
        error(400, "InvalidToken", quote(TOKEN, safe="")),
        error(400, "Long", "x" * 240 + SECRET_KEY),
        error(400, ACCESS_KEY, "", **{"x-amz-bucket-region": SECRET_KEY}),
        error(403, "AccessDenied", base64.b64encode(SECRET_KEY.encode()).decode()),
        Reply(400, SECRET_KEY.encode() * 9000),
    ],
)
def test_secrets_that_a_server_echoes_are_left_out(proxy, remote, monkeypatch, reply):
    monkeypatch.setenv("AWS_SESSION_TOKEN", TOKEN)
    proxy.hook = lambda _: reply
    message = refused("remote-ls", remote.url)
    assert f"answered {reply.status}" in message
    for secret in (TOKEN, SECRET_KEY, ACCESS_KEY, base64.b64encode(SECRET_KEY.encode()).decode()):
        assert secret[:8] not in message
    assert [request.headers["x-amz-security-token"] for request in proxy.seen] == [TOKEN]


def test_harmless_words_of_a_server_are_quoted(proxy, remote):
    proxy.hook = lambda _: error(400, "InvalidArgument", "Fish &amp; chips")
    assert "400 InvalidArgument (Fish & chips)" in refused("remote-ls", remote.url)


def test_redirect_is_not_followed(proxy, server, remote):
    with Proxy(server.port) as elsewhere:
        headers = {"Location": elsewhere.endpoint, "x-amz-bucket-region": "eu-west-1"}
        proxy.hook = lambda _: error(307, "TemporaryRedirect", **headers)
        assert "set AWS_REGION to eu-west-1" in refused("remote-ls", remote.url)
        assert elsewhere.seen == []


def self_signed(directory, name):
    key, certificate = directory / "key.pem", directory / "certificate.pem"
    words = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext"
    files = [f"subjectAltName={name}", "-keyout", key, "-out", certificate]
    subprocess.run([*words.split(), *files], capture_output=True, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return tls, certificate


@pytest.mark.sanitized
@pytest.mark.parametrize("name", ["IP:127.0.0.1", "DNS:another.example"])
def test_tls_needs_a_trusted_certificate_with_the_right_name(
    server, remote, tmp_path, monkeypatch, name
):
    tls, certificate = self_signed(tmp_path, name)
    with Proxy(server.port, tls) as secure:
        monkeypatch.setenv("AWS_ENDPOINT_URL", secure.endpoint)
        assert "AWS_CA_BUNDLE" in refused("remote-ls", remote.url)
        assert secure.seen == []
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
        if name.startswith("IP"):
            assert names(remote.url) == []
        else:
            assert "certificate" in refused("remote-ls", remote.url)
            assert secure.seen == []


@pytest.mark.parametrize(
    "fault",
    [
        error(503, "SlowDown"),
        error(500, "InternalError"),
        error(409, "ConditionalRequestConflict"),
        error(400, "RequestTimeout"),
        Reply(429),
        Reply(502, b"<html>Bad gateway"),
        Reply(body=b"<ListBucketResult>", cut=5),
        Reply(body=b"<ListBucketResult>", cut=5, stall=True),
        HANG_UP,
        SILENCE,
    ],
)
def test_retries_are_bounded_and_then_enough(proxy, remote, fault):
    patience = ["--stall-timeout", 0.5] if fault.stall else []
    proxy.hook = lambda _: fault
    assert "in 2 tries" in refused("remote-ls", remote.url, "--retries", 1, *patience)
    assert fault.stall or len(proxy.seen) == 2
    proxy.hook = once_each(lambda _: fault)
    assert ok("remote-ls", remote.url, "--json", *patience) == "[]\n"


@pytest.mark.parametrize("status", [400, 403, 501])
def test_lasting_refusal_is_not_retried(proxy, remote, status):
    proxy.hook = lambda _: Reply(status)
    assert f"answered {status}" in refused("remote-ls", remote.url)
    assert len(proxy.seen) == 1


def test_server_that_is_down_is_named(remote, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        message = refused("remote-ls", remote.url, "--retries", 0)
    assert f"cannot list {endpoint}/{BUCKET}/" in message


def test_max_time_ends_a_silence(proxy, remote, here):
    proxy.hook = lambda _: SILENCE
    flags = ["--max-time", 0.2, "--stall-timeout", 1000]
    assert "in the time allowed" in refused("pull", here.path, "chat", remote.url, *flags)


def test_real_listing_of_more_than_one_page(proxy, server, remote):
    for number in range(1001):
        server.put_empty(f"{remote.prefix}{OBJECTS}{number:064x}")
    found = json.loads(ok("remote-gc", remote.url, "--dry-run", "--json"))
    assert found["kept_objects"] == 1001
    assert any("continuation-token" in request.query for request in proxy.seen)
    assert len({request.client_port for request in proxy.seen}) == 1


@pytest.mark.sanitized
def test_amazons_kind_of_listing_is_followed(proxy, remote):
    """Its tokens are base64, some pages are empty, and it escapes a space as a plus."""
    tokens = [None, "1ueGcxLPRx1Tr/XYExHnhbYLg+Ds2J==", "a b&c"]

    def hook(request):
        if request.method != "GET":
            return Reply()
        if not request.query["prefix"].endswith(OBJECTS):
            return page()
        at = tokens.index(request.query.get("continuation-token"))
        key = quote(f"{request.query['prefix']}{at:064x}").replace("%20", "+")
        inside = "" if at == 1 else f"<Contents><Key>{key}</Key>{OLD}</Contents>"
        for token in tokens[at + 1 : at + 2]:
            inside += f"<NextContinuationToken>{token}</NextContinuationToken>".replace(
                "&", "&amp;"
            )
        return page(f"{inside}<EncodingType>url</EncodingType>", "true" if at < 2 else "false")

    proxy.hook = hook
    found = json.loads(ok("remote-gc", f"{remote.url}/a b+c", "--json"))
    assert (found["removed_objects"], found["removed_bytes"]) == (2, 2)
    asked = {r.path for r in proxy.seen if r.method == "DELETE" and OBJECTS in r.path}
    assert asked == {f"/{BUCKET}/{remote.prefix}a b+c/{OBJECTS}{at:064x}" for at in (0, 2)}


@pytest.mark.sanitized
@pytest.mark.parametrize(
    "reply",
    [
        Reply(),
        Reply(body=b"<html><body>Welcome</body></html>"),
        Reply(body=page().body[:-5]),
        Reply(body=b'<!DOCTYPE a [<!ENTITY b "c">]>' + page().body),
        Reply(body=b"<a>" * 1000),
        Reply(body=page(" " * (9 << 20)).body),
        page(truncated="true"),
        page("<NextContinuationToken>same</NextContinuationToken>", "true"),
        page(f"<Contents><Key>elsewhere</Key>{OLD}</Contents>"),
        page(f"<Contents><Key>p/{OBJECTS}a</Key><Size>1</Size></Contents>"),
    ],
    ids=map(str, itertools.count()),
)
def test_doubtful_listing_is_an_error_and_nothing_is_collected(proxy, reply):
    proxy.hook = lambda _: reply
    assert "listing" in refused("remote-gc", f"s3://{BUCKET}/p", "--grace", "0s")
    assert {request.method for request in proxy.seen} == {"GET"}


def test_tool_does_not_load_libcurl_and_says_when_it_lacks_its_companion(remote, tmp_path):
    alone = shutil.copy(command_line()[0], tmp_path)
    assert "libcurl" not in subprocess.check_output(["ldd", alone], text=True)
    done = subprocess.run([alone, "remote-ls", remote.url], capture_output=True, text=True)
    assert done.returncode == 1
    assert "kvkeep-remote, which is missing" in done.stderr
