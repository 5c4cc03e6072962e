"""What Jupyter would put into its page."""

import json

import numpy as np
import pytest

import kvkeep
from browser import COMPLAINTS

HOSTILE = "</iframe></bdi>\"'><img src=x onerror=console.log(1)>&amp;$x$\u202e\n"
SPELLED = HOSTILE.replace("\u202e\n", r"\u202e\n")


@pytest.fixture
def notebook(browser, tmp_path):
    def display(*things):
        outputs = "".join(f"<output>{x._repr_html_()}</output>" for x in things)
        (path := tmp_path / "notebook.html").write_text(f"<meta charset=utf-8>{outputs}")
        browser.open(path)
        assert len(browser.texts("body > output")) == len(things)

    yield display
    assert browser.seen(COMPLAINTS) == []


@pytest.fixture
def session(tmp_path):
    model = kvkeep.Model(HOSTILE, notes={"source": f"hub/{HOSTILE}"})
    keys = np.array([1, np.nan], "f4").reshape(1, 2, 1)
    with kvkeep.open(tmp_path / HOSTILE.replace("/", "")) as store:
        update = {"ids": [0, 0], "model": model, "scope": HOSTILE, "metadata": {"label": HOSTILE}}
        store.session(HOSTILE).extend([keys, keys], **update)
        store.session("other").extend([keys, keys], ids=[0, 1])
        yield store[HOSTILE]


def test_names_and_tokens_stay_text(notebook, browser, session, tmp_path):
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": {"vocab": {HOSTILE: 0, "b": 1}}}))
    diff = session.diff("other", tokenizer=tmp_path)
    missing = session.store.session(HOSTILE * 2)
    notebook(session.store, session, session.info(), session.stats(), diff, missing)
    assert browser.texts("img, script, iframe") == []
    listed, described, again, stats, differences, _ = browser.texts("output")
    assert f"{SPELLED}{SPELLED}{SPELLED} (hub/{SPELLED})22" in listed
    assert f"{SPELLED} (hub/{SPELLED})" in described == again
    assert "2 NaNs and 0 infinite numbers; the first is at position 1, layer 0, keys" in stats
    assert f'name is "{SPELLED}" in A' in differences
    assert browser.texts("code") == ['"{}"'.format(SPELLED.replace('"', r"\""))] * 2 + ['"b"']
    assert not {"\u202e", "\n"} & set(browser.texts("body")[0])


def test_report_draws_in_a_frame_that_cannot_reach_the_notebook(notebook, browser, session):
    report = session.report()
    probe = """<script>
        let reached = true;
        try { parent.document.title; } catch { reached = false; }
        onmessage = () => parent.postMessage([reached, document.querySelector("h1").textContent,
            document.querySelectorAll("canvas").length], "*");
    </script></body>"""
    notebook(kvkeep.Report(report.html.replace("</body>", probe), None, None))
    assert browser.texts("script, canvas, img") == []
    answer = browser.evaluate("""new Promise((done) => {
        onmessage = (event) => done(event.data);
        frames[0].postMessage("", "*");
    })""")
    assert answer == [False, SPELLED, 2]
