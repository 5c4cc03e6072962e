import pytest

from harness import counting


def test_keep_evicts_from_the_front_but_spares_sinks(chat):
    change = chat.json("trim", "chat", "--keep", 3, "--sinks", 2)
    assert change.pop("revision") == chat.json("show", "chat")["revision"]
    assert change == {"seq_len": 5, "evicted_count": 5, "position": 10, "dropped_count": 0}
    assert chat.json("dump", "chat")["positions"] == [0, 1, 7, 8, 9]


@pytest.mark.parametrize("position", [0, 4])
def test_rewind_drops_the_newest_and_appending_goes_on_from_there(chat, position):
    change = chat.json("trim", "chat", "--rewind-to", position)
    assert (change["position"], change["dropped_count"]) == (position, 10 - position)
    assert chat.json("dump", "chat")["positions"] == list(range(position))
    chat.ok("append", "chat", "--expect", position, stdin=counting(50, 51))
    assert chat.json("dump", "chat")["keys"] == [[p] for p in [*range(position), 50]]


@pytest.mark.parametrize("flags", [["--keep", 3], ["--rewind-to", 3]])
def test_dry_run_reports_the_same_counts_and_changes_nothing(chat, flags):
    before = chat.contents()
    planned = chat.json("trim", "chat", *flags, "--dry-run")
    assert "dry run" in chat.ok("trim", "chat", *flags, "--dry-run")
    assert chat.contents() == before
    assert planned | {"revision": 0} == chat.json("trim", "chat", *flags) | {"revision": 0}


@pytest.mark.parametrize(("position", "cause"), [(5, "gone"), (11, "not yet reached")])
def test_rewind_to_a_position_that_is_not_held_is_refused(chat, position, cause):
    chat.ok("trim", "chat", "--keep", 2)
    assert cause in chat.refused("trim", "chat", "--rewind-to", position)
