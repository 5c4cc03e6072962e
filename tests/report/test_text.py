"""The text of tokens on a session's page."""

import json
import struct

import numpy as np
import pytest

import kvkeep
from caches import keys, put
from harness import counting

HOSTILE = "</script><img src=x onerror=fail()>\u202e\xa0"
TOKENS = ["▁one", "▁two", HOSTILE, "<0xC3>", "<0xA9>", "\n"]
SPELLED = HOSTILE.replace("\u202e\xa0", r"\u202e\u00a0")


@pytest.fixture
def read(show, tmp_path):
    model = {"vocab": {token: i for i, token in enumerate(TOKENS)}, "byte_fallback": True}
    decoder = {"type": "Metaspace", "replacement": "▁"}
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": model, "decoder": decoder}))
    return lambda **screen: show("s", options=["--tokenizer", tmp_path], **screen)


def tip(browser, selector, across):
    browser.mouse("mouseMoved", selector, across, 0.5)
    return browser.texts("#tip:not([hidden])")[0].splitlines()


def test_map_and_text_point_at_each_other(store, read, browser):
    put(store, "s", keys([1, 2, np.nan, 4, 5, 6, 7]) | {"tokens": np.arange(7, dtype=np.int32)})
    read()
    shown = [" one", " two", SPELLED, "", "é", r"\n", "<id 6>"]
    assert browser.texts(".tokens span") == browser.texts(".keys .labels span") == shown
    assert (browser.texts("img"), len(browser.texts("script"))) == ([], 2)
    assert browser.texts(".verdict bdi") == [f'"{SPELLED}"']
    assert tip(browser, ".keys canvas", 1.5 / 7)[-2:] == ['token " two"', 'after " one"']
    assert browser.texts(".marked") == [" two"]
    assert 'token part of "é"' in tip(browser, ".keys canvas", 3.5 / 7)
    assert tip(browser, ".tokens span:nth-of-type(5)", 0.5) == ["position 4", 'token "é"']
    cursor = "document.querySelector('.keys .cursor')"
    share = browser.evaluate(f"{cursor}.offsetLeft / {cursor}.offsetWidth")
    assert share == pytest.approx(4, abs=0.05)


def test_spike_in_a_long_session_can_be_read(store, read, browser):
    numbers, ids = np.ones(50_000), np.zeros(50_000, np.int32)
    numbers[25_001], ids[25_001] = 1e3, 1
    put(store, "s", keys(numbers) | {"tokens": ids})
    read(width=380)
    assert 'token " two"' in tip(browser, ".keys canvas", 0.5)
    assert "first 4,000 tokens in view" in browser.texts(".text p")[0]
    assert browser.texts(".labels span") == []
    browser.mouse("mousePressed", ".keys canvas", 0.48, 0.5)
    browser.mouse("mouseReleased", ".keys canvas", 0.52, 0.5)
    assert browser.texts(".tokens span").count(" two") == 1
    assert browser.texts(".text p") == [""]
    assert browser.evaluate("document.documentElement.scrollWidth") <= 380


def test_what_has_no_text_says_so(store, read, browser):
    store.ok("append", "s", stdin=counting(0, 3))
    read()
    assert "The session has no token ids, so there is no text to show." in browser.texts("p")
    store.ok("rm", "s")
    put(store, "s", keys(range(10)) | {"tokens": np.full(10, 0x12345678, np.int32)})
    store.ok("trim", "s", "--keep", 2, "--sinks", 1)
    read()
    assert browser.texts(".tokens div") == ["no text at 1-7"]
    store.damage(struct.pack("=i", 0x12345678))
    read(status=1)
    assert browser.texts(".tokens span") == []
    assert "damaged" in browser.texts(".alarm")[0]


def test_pages_name_the_source_of_the_model(store, show, browser):
    with kvkeep.open(store.path) as opened:
        for name in ("one", "two"):
            model = kvkeep.Model("llama", notes={"source": f"<b>{name}"})
            opened.session(name).extend([np.ones((1, 1, 1))] * 2, model=model)
    show("one")
    assert browser.texts("h1 + p")[0].startswith("Model llama (<b>one), used")
    show()
    for name in ("one", "two"):
        assert browser.texts("td").count(f"llama (<b>{name})") == 2
