"""The ways in which S3 and its look-alikes differ, imitated in front of the real server."""

import base64
import hashlib

import pytest
from seaweed import BUCKET, REGION

from caches import MANIFESTS, fill, holds, moves_object, rows
from harness import refused
from proxy import error

pytestmark = pytest.mark.sanitized

CONDITIONS = ("if-match", "if-none-match")


@pytest.fixture
def takes_turns(proxy, here, there, remote):
    proxy.shows_probes = True

    def run(url=remote.url):
        for tokens in (4, 8, 12):
            tensors = fill(here, rows(tokens))
            here.ok("push", "chat", url)
        there.ok("pull", "chat", url)
        assert holds(there, tensors)

    return run


def ignoring(*names):
    return lambda request: request.forward_changed(dict.fromkeys(names))


def refusing(request):
    return error(501, "NotImplemented") if request.publishes else None


@pytest.mark.parametrize(
    ("hook", "cause"),
    [
        (ignoring(*CONDITIONS), "ignores If-None-Match"),
        (ignoring("if-match"), "ignores If-Match"),
        (refusing, "refuses If-None-Match"),
    ],
)
def test_server_without_conditions_is_found_before_the_upload_and_serves_one_writer(
    proxy, here, remote, takes_turns, monkeypatch, hook, cause
):
    fill(here, rows(4))
    proxy.hook = hook
    message = here.refused("push", "chat", remote.url)
    assert cause in message
    assert "may have arrived" not in message
    assert remote.sizes() == {}
    monkeypatch.setenv("KVKEEP_S3_SINGLE_WRITER", "true")
    takes_turns()


def test_conditions_cost_three_refused_writes_once_they_have_been_tested(proxy, takes_turns):
    takes_turns()
    assert sum(request.probes and request.publishes for request in proxy.seen) == 4 + 3 + 3


def test_server_that_wants_an_etag_without_quotes(proxy, takes_turns):
    def hook(request):
        etag = request.headers.get("If-Match")
        if etag and etag.startswith('"'):
            return error(412, "PreconditionFailed")
        return request.forward_changed({"if-match": etag and f'"{etag}"'})

    proxy.hook = hook
    takes_turns()


def test_proxy_that_weakens_etags(proxy, takes_turns):
    def hook(request):
        if request.headers.get("If-Match", "").startswith("W/"):
            return error(412, "PreconditionFailed")
        reply = request.forward()
        reply.headers = {
            k: f"W/{v}" if k.lower() == "etag" else v for k, v in reply.headers.items()
        }
        return reply

    proxy.hook = hook
    takes_turns()


def test_push_that_races_a_delete_does_not_trust_the_deleted_manifest(proxy, here, there, remote):
    """MinIO lets If-Match pass on a missing key."""

    def hook(request):
        if moves_object(request) and not done:
            done.append(True)
            for key in remote.sizes():
                remote.delete(key)
        missing = "absent" in request.path or (
            MANIFESTS in request.path and not remote.sizes(MANIFESTS)
        )
        if request.publishes and missing:
            return request.forward_changed({"if-match": None})
        return None

    done = []
    fill(here, rows(2048))
    here.ok("push", "chat", remote.url)
    tensors = fill(here, rows(2052))
    proxy.hook, proxy.shows_probes = hook, True
    here.ok("push", "chat", remote.url, "--connections", 1)
    there.ok("pull", "chat", remote.url)
    assert holds(there, tensors)


def test_bucket_that_demands_a_checksum(proxy, takes_turns):
    def hook(request):
        digest = base64.b64encode(hashlib.md5(request.body).digest()).decode()
        if request.method == "PUT" and request.headers["Content-MD5"] != digest:
            return error(400, "InvalidRequest", "Object Lock needs a Content-MD5 header")
        return None

    proxy.hook = hook
    takes_turns()


def test_policy_that_demands_encryption(proxy, here, remote, takes_turns, monkeypatch):
    def hook(request):
        name = "x-amz-server-side-encryption"
        asked = request.headers[name], request.headers[f"{name}-aws-kms-key-id"]
        if request.method == "PUT" and asked != ("aws:kms", "alias/caches"):
            return error(403, "AccessDenied", "s3:PutObject has an explicit deny in a policy")
        return request.forward_changed()

    proxy.hook = hook
    fill(here, rows(4))
    message = here.refused("push", "chat", remote.url)
    assert "explicit deny in a policy" in message
    assert "KVKEEP_S3_ENCRYPTION" in message
    monkeypatch.setenv("KVKEEP_S3_KMS_KEY", "alias/caches")
    takes_turns()


def test_missing_bucket_is_not_a_missing_session(remote):
    assert 'no bucket "absent"' in refused("remote-rm", "s3://absent", "chat")
    assert 'no session "chat"' in refused("remote-rm", remote.url, "chat")


def test_refusal_of_a_head_has_its_reason(proxy, remote):
    proxy.hook = lambda _: error(403, "RequestTimeTooSkewed")
    assert "set this machine's clock" in refused("remote-rm", remote.url, "chat")


@pytest.mark.parametrize("bucket", ["named", "caches--use1-az4--x-s3"])
def test_bucket_in_the_host_name(proxy, remote, takes_turns, tmp_path, monkeypatch, bucket):
    """libcurl takes every name under localhost for loopback, without a look-up."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://localhost:{proxy.server_port}")
    if bucket == "named":
        (tmp_path / "config").write_text("[default]\ns3 =\n  addressing_style = virtual\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    else:
        proxy.scope = (REGION, "s3express")
    proxy.hook = lambda request: request.forward_changed(target=f"/{BUCKET}{request.target}")
    takes_turns(f"s3://{bucket}/{remote.prefix}")
    hosts = {request.headers["Host"] for request in proxy.seen}
    assert hosts == {f"{bucket}.localhost:{proxy.server_port}"}
