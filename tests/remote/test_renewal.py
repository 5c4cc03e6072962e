"""Credentials in a process that lives long."""

import os
import time
from pathlib import Path

import pytest

import kvkeep
from proxy import Reply
from test_credentials import CONTAINER, INSTANCE, PROCESS, URL, issuer, set_up  # noqa: F401

pytestmark = pytest.mark.early


def until(condition, remote):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        remote.sessions()


def test_valid_keys_serve_while_their_renewal_fails(proxy, issuer, set_up):  # noqa: F811
    set_up(variables=CONTAINER)
    issuer.lifetime = 4
    with kvkeep.Remote(URL) as remote:
        assert issuer.seen == []
        remote.sessions()
        issuer.hook = lambda _: Reply(403)
        until(lambda: len(issuer.seen) > 1, remote)
        with pytest.raises(kvkeep.Error, match="credential service answered 403"):
            until(lambda: False, remote)
        assert time.time() >= issuer.expiries[proxy.seen[-1].key] - 0.01
        issuer.hook = lambda _: None
        remote.sessions()
    assert len({request.key for request in proxy.seen}) == 2


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_gets_and_renews_keys_of_its_own(proxy, issuer, set_up):  # noqa: F811
    set_up(variables=CONTAINER)
    with kvkeep.Remote(URL) as remote:
        remote.sessions()
        issuer.lifetime = 0.2
        if (child := os.fork()) == 0:
            try:
                remote.sessions()
                time.sleep(0.2)
                remote.sessions()
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        remote.sessions()
    parents, first, second, again = (request.key for request in proxy.seen)
    assert len({parents, first, second}) == 3
    assert again == parents


def test_other_threads_run_while_the_instance_is_asked(proxy, set_up):  # noqa: F811
    """The issuer is one of them."""
    set_up(variables=INSTANCE | {"AWS_METADATA_SERVICE_TIMEOUT": "10"})
    with kvkeep.Remote(URL) as remote:
        remote.sessions()
    assert proxy.seen[-1].key.startswith("instance.")


@pytest.mark.parametrize("check", ["test ! -e /dev/fd/{}", "! sh -c 'kill -PIPE $$'"])
def test_program_inherits_no_descriptor_or_ignored_signal(proxy, set_up, check):  # noqa: F811
    with Path(os.devnull).open() as file:
        os.set_inheritable(file.fileno(), True)
        set_up("[default]\n" + PROCESS.replace("cat", f"{check.format(file.fileno())} && cat"))
        with kvkeep.Remote(URL) as remote:
            remote.sessions()
    assert proxy.seen[-1].key.startswith("process.")
