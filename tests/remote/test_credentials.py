"""Credentials and profiles. Every service that could be asked is the Issuer, on loopback."""

import json
import time

import botocore.session
import pytest
from seaweed import BUCKET, REGION

from caches import fill, holds, moves_object, rows
from harness import ok, refused
from issuer import ROLES, Issuer
from proxy import SILENCE, Reply, error

URL = f"s3://{BUCKET}/p"
NOTHING = Reply(body=b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>")
ROLE = "role_arn = arn:aws:iam::123456789012:role"
PROCESS = "credential_process = cat '{home}/my keys.json'\n"
CONTAINER = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": "{issuer}/container"}
INSTANCE = {"AWS_EC2_METADATA_DISABLED": "false"}
WEB = {"AWS_WEB_IDENTITY_TOKEN_FILE": "{home}/token", "AWS_ROLE_ARN": ROLE[11:] + "/pod"}
early = pytest.mark.early


def keys(who):
    return f"aws_access_key_id = {who}.0\naws_secret_access_key = hunter2/hunter2\n"


@pytest.fixture
def issuer(proxy, monkeypatch):
    with Issuer(proxy.secrets) as running:
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", running.endpoint)
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", running.endpoint)
        monkeypatch.setenv("AWS_METADATA_SERVICE_TIMEOUT", "60")
        yield running


@pytest.fixture
def set_up(proxy, issuer, tmp_path, monkeypatch):
    """Leaves only the given files and variables to find keys by."""
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "CONFIG_FILE", "SHARED_CREDENTIALS_FILE"):
        monkeypatch.delenv(f"AWS_{name}")
    monkeypatch.setenv("AWS_DEFAULT_REGION", REGION)  # botocore does not read AWS_REGION
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".aws").mkdir()
    (tmp_path / "token").write_text("oidc")
    printed = issuer.issue("process", "SessionToken") | {"Version": 1}
    (tmp_path / "my keys.json").write_text(json.dumps(printed))
    proxy.secrets |= {f"{who}.0": "hunter2/hunter2" for who in ("a", "b", "env")}
    proxy.hook = lambda _: NOTHING

    def write(config="", credentials="", variables=()):
        places = {"home": tmp_path, "issuer": issuer.endpoint, "proxy": proxy.endpoint}
        (tmp_path / ".aws/config").write_text(config.format(**places))
        (tmp_path / ".aws/credentials").write_text(credentials)
        for name, value in dict(variables).items():
            monkeypatch.setenv(name, value.format(**places))

    return write


def signer(proxy):
    ok("remote-ls", URL)
    return proxy.seen[-1].key.rpartition(".")[0]


ENVIRONMENT = {"AWS_ACCESS_KEY_ID": "env.0", "AWS_SECRET_ACCESS_KEY": "hunter2/hunter2"}
CHOICES = [
    ("a", "", f"[default]\n{keys('a')}", INSTANCE | CONTAINER),
    ("a", f"# mine\r\n[default]\r\n; old\r\n{keys('a')}", "", {}),
    ("b", f"[default]\n{keys('a')}aws_session_token = x\n", f"[default]\n{keys('b')}", {}),
    ("b", f"[default]\n{keys('a')}[profile w]\n{keys('b')}", "", {"AWS_PROFILE": "w"}),
    ("b", f"[profile 'w x']\n{keys('b')}[w x]\n{keys('a')}", "", {"AWS_PROFILE": "w x"}),
    ("env", "", f"[w]\n{keys('a')}", ENVIRONMENT | WEB | {"AWS_PROFILE": "w"}),
    ("process", f"[default]\n{PROCESS}{keys('a')}", "", CONTAINER),
    ("a", f"[default]\n{PROCESS}", f"[default]\n{keys('a')}", {}),
    ("pod.by.oidc", "", f"[default]\n{keys('a')}", WEB),
    ("r.by.oidc", f"[default]\n{ROLE}/r\nweb_identity_token_file = {{home}}/token\n", "", {}),
    ("r.by.a", f"[default]\n{ROLE}/r\nsource_profile = default\n", f"[default]\n{keys('a')}", WEB),
    (
        "r42.by.s.by.process",
        f"[default]\n{ROLE}/r\nsource_profile = s\nexternal_id = 42\n"
        f"[profile s]\n{ROLE}/s\nsource_profile = p\n[profile p]\n{PROCESS}",
        "",
        {},
    ),
    (
        "r.by.instance.ticket",
        f"[default]\n{ROLE}/r\ncredential_source = Ec2InstanceMetadata\n",
        "",
        INSTANCE,
    ),
    (
        "container.pass",
        "",
        "",
        INSTANCE | CONTAINER | {"AWS_CONTAINER_AUTHORIZATION_TOKEN": "pass"},
    ),
    (
        "container.oidc",
        "",
        "",
        CONTAINER | {"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": "{home}/token"},
    ),
    ("instance.ticket", "[default]\noutput = json\n", "", INSTANCE),
]


@early
@pytest.mark.sanitized
@pytest.mark.parametrize("choice", CHOICES, ids=lambda choice: choice[0])
def test_identity_is_the_one_that_botocore_takes(proxy, set_up, choice):
    set_up(*choice[1:])
    assert signer(proxy) == choice[0]
    theirs = botocore.session.Session().get_credentials().get_frozen_credentials()
    assert theirs.access_key.rpartition(".")[0] == choice[0]
    assert proxy.seen[-1].headers["x-amz-security-token"] == theirs.token


@early
@pytest.mark.parametrize(
    "lines",
    [
        "endpoint_url = {proxy}\n",
        "endpoint_url = {issuer}\nservices = s\n[services s]\ns3 =\n  endpoint_url = {proxy}\n",
    ],
)
def test_profile_gives_the_region_and_the_server(proxy, issuer, set_up, monkeypatch, lines):
    set_up(f"[default]\nregion = auto\n{lines}", "", ENVIRONMENT)
    monkeypatch.delenv("AWS_REGION")
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    # Were the profile overlooked, the request for Amazon would end here.
    monkeypatch.setenv("https_proxy", issuer.endpoint)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    proxy.scope = ("auto", "s3")
    assert signer(proxy) == "env"


@early
@pytest.mark.sanitized
def test_files_may_have_a_byte_order_mark_indents_and_comments(proxy, set_up, monkeypatch):
    config = "[default] # mine\n  region = auto\t; R2\n  s3 = # nested\n    region = other\n"
    credentials = "[default]\n" + keys("a").replace("\n", " # rotated\n")
    set_up(*("\ufeff" + text.replace("\n", "\r\n") for text in (config, credentials)))
    monkeypatch.delenv("AWS_REGION")
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    proxy.scope = ("auto", "s3")
    assert signer(proxy) == "a"
    set_up(f"[default]\nregion = auto\n{PROCESS.replace('cat', ': ; cat')}")
    assert signer(proxy) == "process"


@early
def test_single_sign_on_goes_through_amazons_tool(proxy, set_up, tmp_path, monkeypatch):
    set_up("[profile w]\nsso_session = s\nsso_account_id = 1\n", "", {"AWS_PROFILE": "w"})
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "cannot start `aws configure" in refused("remote-ls", URL)
    (tmp_path / "aws").write_text('#!/bin/sh\necho "$*" >~/words; /bin/cat ~/my*.json')
    (tmp_path / "aws").chmod(0o755)
    assert signer(proxy) == "process"
    words = "configure export-credentials --format process --profile w\n"
    assert (tmp_path / "words").read_text() == words


@early
@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("cause", "config", "variables"),
    [
        ("there are no credentials", "", {}),
        ('AWS_PROFILE names "typo"', "", INSTANCE | {"AWS_PROFILE": "typo"}),
        ("no [services typo]", "services = typo", INSTANCE),
        ("lacks aws_secret_access_key", "aws_access_key_id = hunter2", INSTANCE),
        ("status 3", "credential_process = echo hunter2; echo hunter2 >&2; exit 3", INSTANCE),
        ('"Version": 1', "credential_process = echo hunter2", INSTANCE),
        ("printed too much", "credential_process = exec yes hunter2", INSTANCE),
        ("no usable AccessKeyId", """credential_process = echo '{{"Version": 1}}'""", INSTANCE),
        ("leads to keys", f"{ROLE}/r\nsource_profile = default", INSTANCE),
        ('"x" has no credentials', f"{ROLE}/r\nsource_profile = x", INSTANCE),
        ("cannot read the token", "", INSTANCE | WEB | {"AWS_WEB_IDENTITY_TOKEN_FILE": "/absent"}),
    ],
)
def test_source_that_fails_is_named_and_no_other_is_asked(
    proxy, issuer, set_up, cause, config, variables
):
    set_up(f"[default]\n{config}\n", "", variables)
    message = refused("remote-ls", URL)
    assert cause in message
    assert "hunter2" not in message
    assert proxy.seen == issuer.seen == []


@early
def test_role_that_is_refused_is_named(set_up, tmp_path):
    set_up(variables=WEB)
    (tmp_path / "token").write_text("stranger\n")
    message = refused("remote-ls", URL)
    assert "role/pod: STS answered 403 AccessDenied" in message
    assert "stranger" not in message


@early
def test_instance_without_tokens_or_without_a_role(proxy, issuer, set_up, monkeypatch):
    set_up(variables=INSTANCE | {"http_proxy": "{proxy}", "no_proxy": ""})
    issuer.hook = lambda request: Reply(404) if request.path == ROLES else None
    assert "this instance has no role" in refused("remote-ls", URL)
    monkeypatch.delenv("http_proxy")
    issuer.hook = lambda request: Reply(405) if request.method == "PUT" else None
    assert signer(proxy) == "instance.None"
    monkeypatch.setenv("AWS_EC2_METADATA_V1_DISABLED", "true")
    assert "there are no credentials" in refused("remote-ls", URL)


@early
def test_silent_metadata_service_is_not_asked_again(issuer, set_up):
    set_up(variables=INSTANCE | {"AWS_METADATA_SERVICE_TIMEOUT": "0.1"})
    issuer.hook = lambda _: SILENCE
    assert "there are no credentials" in refused("remote-ls", URL)
    assert len(issuer.seen) <= 2


@early
@pytest.mark.sanitized
def test_slow_source_is_bounded_by_the_calls_own_limit(set_up, here):
    set_up("[default]\ncredential_process = exec sleep 1000\n")
    assert "credentials did not come" in refused("pull", here.path, "chat", URL, "--max-time", 0.2)


@early
@pytest.mark.sanitized
def test_keys_that_are_rejected_are_read_again(proxy, set_up):
    def hook(request):
        set_up("", f"[default]\n{keys('b')}")
        return error(400, "ExpiredToken") if request.key == "a.0" else NOTHING

    set_up("", f"[default]\n{keys('a')}")
    proxy.hook = hook
    assert signer(proxy) == "b"
    proxy.mend()
    proxy.hook = lambda _: error(400, "ExpiredToken")
    assert "400 ExpiredToken" in refused("remote-ls", URL)
    assert len(proxy.seen) == 1


@pytest.mark.sanitized
@pytest.mark.parametrize("variables", [WEB, CONTAINER, INSTANCE], ids=["web", "pod", "instance"])
def test_keys_are_renewed_in_the_middle_of_a_push(
    proxy, issuer, set_up, here, there, remote, variables
):
    """The server never rejects a key, so only its date can have caused the renewal."""

    def hook(request):
        issuer.lifetime = 3600
        if moves_object(request):
            time.sleep(max(0, min(issuer.expiries.values()) - time.time()))
        return request.forward_changed()

    tensors = fill(here, rows(2560))
    set_up(variables=variables)
    issuer.lifetime, proxy.hook = 0.6, hook
    here.ok("push", "chat", remote.url, "--connections", 1)
    assert proxy.seen[0].key != proxy.seen[-1].key
    there.ok("pull", "chat", remote.url)
    assert holds(there, tensors)
