"""What MinIO has and SeaweedFS lacks: Object Lock, versions and STS."""

import json
import os
import subprocess
from pathlib import Path

from seaweed import ACCESS_KEY, SECRET_KEY

import kvkeep
from caches import OBJECTS, fill, holds, rows
from harness import ok, run


def test_bucket_with_object_lock(client, here, there):
    client.create_bucket(Bucket="locked", ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    client.put_object_lock_configuration(
        Bucket="locked", ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
    )
    for tokens in (4, 8):
        tensors = fill(here, rows(tokens))
        here.ok("push", "chat", "s3://locked")
    there.ok("pull", "chat", "s3://locked")
    assert holds(there, tensors)


def test_collection_says_what_a_versioned_bucket_keeps(client, here, remote):
    def garbage(url):
        here.ok("push", "chat", url)
        ok("remote-rm", url, "chat")
        return url

    client.create_bucket(Bucket="versioned")
    client.put_bucket_versioning(Bucket="versioned", VersioningConfiguration={"Status": "Enabled"})
    fill(here, rows(4))
    assert "is not freed" in ok("remote-gc", garbage("s3://versioned/a"), "--grace", "0s")
    assert "is not freed" not in ok("remote-gc", garbage(remote.url), "--grace", "0s")
    with kvkeep.Remote(garbage("s3://versioned/b")) as versioned:
        found = versioned.gc(grace=0)
    stored = client.list_object_versions(Bucket="versioned", Prefix=f"b/{OBJECTS}")["Versions"]
    assert found.retained_bytes == sum(version["Size"] for version in stored) > 0


def test_role_is_assumed_at_a_real_sts(here, there, remote, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(
        "[default]\nrole_arn = arn:aws:iam::123456789012:role/any\nsource_profile = root\n"
        f"[profile root]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    tensors = fill(here, rows(4))
    here.ok("push", "chat", remote.url)
    there.ok("pull", "chat", remote.url)
    assert holds(there, tensors)


def test_plus_in_a_query_is_signed_rightly_under_libcurl_8_14(here, remote, monkeypatch):
    """tools/setup.sh puts that libcurl beside MinIO. The loader remarks on its symbols."""
    fill(here, rows(4))
    here.ok("push", "chat", f"{remote.url}/a+b")
    library = Path(os.environ["KVKEEP_MINIO"]).absolute().parents[1] / "lib/libcurl.so.4"
    monkeypatch.setenv("LD_PRELOAD", str(library))
    assert "libcurl/8.14" in subprocess.check_output(["curl", "--version"], text=True)
    done = run("remote-ls", f"{remote.url}/a+b", "--json")
    assert done.returncode == 0, done.stderr
    assert [session["name"] for session in json.loads(done.stdout)] == ["chat"]
