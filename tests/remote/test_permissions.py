"""Keys that may do only what their job needs."""

import kvkeep
from proxy import error
from test_prefixes import ask, compute, machine, publish, reused, s3, watched  # noqa: F401

# ruff: noqa: F811


def deny(*methods):
    return lambda request: error(403, "AccessDenied") if request.method in methods else None


def test_pushing_needs_no_right_to_delete(s3, watched, proxy, machine):
    proxy.hook = deny("DELETE")
    store = machine()
    publish(watched, store, ask([1, 2, 3], session="chat"))
    publish(watched, machine(), ask([1, 2, 7, 8]))
    assert "only by name" not in publish(watched, store, ask([5, 6], session="chat")).why
    assert [reused(s3, machine(), ask(ids)) for ids in ([1, 2, 7, 8, 9], [5, 6, 9])] == [4, 2]


def test_a_push_that_loses_a_race_needs_no_right_to_delete(s3, watched, proxy, machine):
    def overtake(request):
        if request.method == "PUT" and "/sessions/" in request.path[1:]:
            s3.push(first, ask([1, 2, 3]))
        return deny("DELETE")(request)

    compute(first := machine(), ask([1, 2, 3]))
    proxy.hook = overtake
    assert publish(watched, machine(), ask([1, 2, 3])).outcome == "transferred"
    assert reused(s3, machine(), ask([1, 2, 3, 9])) == 3


def test_pulling_needs_only_the_right_to_read(s3, watched, proxy, machine):
    publish(s3, machine(), ask([1, 2, 3], session="chat"))
    proxy.hook = deny("PUT", "DELETE")
    watched.ping()
    assert watched.pull(machine(), "chat").position == 3
    assert reused(watched, machine(), ask([1, 2, 9])) == 2
    assert {request.method for request in proxy.seen} <= {"GET", "HEAD"}


def test_deleting_needs_no_right_to_write(s3, watched, proxy, machine):
    publish(s3, machine(), ask([1, 2, 3], session="chat"))
    publish(s3, machine(), ask([1, 2, 7]))
    proxy.hook = deny("PUT")
    watched.delete("chat")
    assert "chat" not in [session.name for session in s3.sessions()]


def test_a_store_that_is_only_read_resumes_with_what_it_has(s3, machine, tmp_path):
    publish(s3, machine(), ask([1, 2, 3, 4]))
    with kvkeep.open(tmp_path / "old") as store:
        compute(store, ask([1, 2]))
    with (
        kvkeep.open(tmp_path / "old", "inspect") as store,
        store.resume(ask([1, 2, 3, 4, 5]), remote=s3) as reuse,
    ):
        assert reuse.tokens == 2
