import os
import re
import subprocess
from pathlib import Path

import numpy as np

import kvkeep
from harness import command_line, counting, line


def paste(command):
    path = f"{Path(command_line()[0]).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["bash", "-c", command], env=os.environ | {"PATH": path}, check=True)


def advice(browser, verb):
    return [text for text in browser.texts("code") if text.startswith(f"kvkeep {verb} ")]


def days_later(days):
    def shift(found):
        return str(int(found[0]) + days * 86_400_000)

    return lambda text: re.sub(r'(?<="made_ms":)\d+', shift, text)


def test_empty_store_says_so(store, show, browser):
    store.ok("budget", "1G")
    show()
    assert "The store has no sessions." in browser.texts("p")
    assert "No prompt has been resumed from this store." in browser.texts("p")
    assert "1.0 GiB" in browser.texts("dd")


def test_commands_on_the_page_free_the_space(store, show, browser):
    hostile = "-'$(false)\" </script>\n\u202e`false`"
    store.ok("append", "--", hostile, stdin=line([1] * 100_000))
    store.ok("append", "kept", stdin=line([1] * 150_000))
    store.ok("append", "old", stdin=counting(0, 5))
    store.ok("fork", "old", "twin")
    store.ok("pin", "kept")
    show(width=380)
    spelled = hostile.replace("\n", r"\n").replace("\u202e", r"\u202e")
    assert browser.texts(".sessions td:first-child") == ["kept", spelled, "old", "twin"]
    assert any("of the size of 2 sessions" in text for text in browser.texts("p"))
    assert not any("--older-than" in text for text in advice(browser, "gc"))
    assert browser.evaluate("document.documentElement.scrollWidth") <= 380
    paste(*advice(browser, "rm"))
    assert store.names() == ["kept", "old", "twin"]

    show(edit=days_later(10))
    give_back, drop_stale = advice(browser, "gc")
    assert drop_stale.endswith("--older-than 7d --dry-run")
    assert any("drops 2 sessions" in text for text in browser.texts("p"))
    paste(drop_stale)
    before = store.json("show")["disk_bytes"]
    paste(give_back)
    assert store.json("show")["disk_bytes"] < before - 1_000_000


def test_page_says_what_was_reused_and_evicted(store, show, browser):
    layout = kvkeep.Layout.uniform(1, "f32", 1, 4)
    with kvkeep.open(store.path) as opened:
        for count in (10, 15, 15):
            prompt = kvkeep.Prompt(range(count), "m", layout)
            with opened.resume(prompt) as reuse:
                base = reuse.base
            opened.save(prompt, base, np.ones((2, 1, count - base.position, 4), "f4"))
        opened.gc(older_than=0)
    show(width=380)
    assert "60.0%" in browser.texts("dd")
    assert browser.texts(".resumes td:not(:last-child)") == [
        *("Found the whole prompt", "1"),
        *("Had tokens that were not in the store", "2"),
    ]
    assert any(text.endswith(": 1 whole session.") for text in browser.texts("p"))
    assert browser.evaluate("document.documentElement.scrollWidth") <= 380


def test_damaged_session_is_named_beside_the_rest(store, show, browser):
    store.ok("append", "good", stdin=line([1]))
    store.ok("append", "bad", "--model", "a-model-to-find", stdin=line([1]))
    store.damage(b"a-model-to-find")
    show(status=1)
    assert browser.texts(".alarm bdi") == ["bad"]
    assert browser.texts(".sessions td:first-child") == ["good"]


def test_label_is_shown_as_text_and_can_be_searched(store, show, browser) -> None:
    with kvkeep.open(store.path) as opened:
        for name in "ab":
            opened.session(name).update([1], [1])
        opened.session("b").set_metadata({"label": "<b>Plan</b> a trip"})
    show()
    browser.evaluate("document.querySelector('input').focus()")
    browser.call("Input.insertText", text="trip")
    assert browser.texts(".sessions td:first-child bdi") == ["b", "<b>Plan</b> a trip"]


def test_ten_thousand_sessions_can_be_sorted_and_searched(store, show, browser):
    with kvkeep.open(store.path, durability="none") as opened:
        for i in range(10_000):
            row = [1] * (9 if i == 4321 else 1)
            opened.session(f"s{i:04}").update(row, row)
    assert show().stat().st_size < 5_000_000
    names = browser.texts(".sessions td:first-child")
    assert (names[0], len(names)) == ("s4321", 20)
    browser.evaluate("document.querySelector('th button').click()")
    assert browser.texts(".sessions td:first-child")[:2] == ["s0000", "s0001"]
    browser.evaluate("document.querySelector('input').focus()")
    browser.call("Input.insertText", text="s9999")
    assert browser.texts(".sessions td:first-child") == ["s9999"]
