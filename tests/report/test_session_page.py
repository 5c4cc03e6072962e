import json
import re
import struct
from pathlib import Path

import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from harness import counting, line
from varied import hybrid_file, layer

REAL_CACHE = Path(__file__).parents[2] / "tools/demo/smollm2.safetensors"
NAN, INFINITY, SPIKE = (255, 77, 240, 255), (255, 32, 32, 255), (255, 149, 0, 255)


def bring(store, tensors, entries=None, name="s"):
    path = store.path.with_name("input.safetensors")
    save_file(tensors, path, entries)
    store.ok("import", "--", name, path)


def hover(browser, tensor, across, down):
    browser.mouse("mouseMoved", f".map.{tensor} canvas", across, down)
    return browser.texts("#tip:not([hidden])")[0]


def colours(browser, tensor):
    """Where each colour of a map is first found, as shares of its width and height."""
    found = browser.evaluate(f"""{{
        const canvas = document.querySelector(".map.{tensor} canvas"), {{width, height}} = canvas;
        const data = canvas.getContext("2d").getImageData(0, 0, width, height).data;
        const first = new Map();
        new Uint32Array(data.buffer).forEach((colour, i) => first.has(colour) ||
            first.set(colour, [(i % width + 2.5) / width, (Math.floor(i / width) + 2.5) / height]));
        [...first]
    }}""")
    return {tuple(colour.to_bytes(4, "little")): place for colour, place in found}


def norms(array):
    return np.sqrt((array.astype(np.float64) ** 2).sum(axis=(0, 2)))


def shown_norm(tip):
    return float(re.search(r"norm (\S+)", tip)[1])


def test_hover_agrees_with_numpy_on_a_real_cache(store, show, browser):
    store.ok("import", "s", REAL_CACHE)
    show("s")
    arrays = load_file(REAL_CACHE)
    for tensor in ("keys", "values"):
        for number, position in [(0, 0), (11, 20), (29, 38)]:
            expected = norms(arrays[f"layers.{number}.{tensor}"])
            tip = hover(browser, tensor, (position + 0.5) / len(expected), (number + 0.5) / 30)
            assert tip.startswith(f"layer {number}, position {position}\n")
            assert shown_norm(tip) == pytest.approx(expected[position], rel=1e-4)
    assert {"0", "25", "layer"} <= set(browser.texts(".keys .axis.y span"))
    assert {"0", "35", "position"} <= set(browser.texts(".keys .chart .axis.x span"))
    assert browser.texts(".verdict") == ["No NaN or infinity in the keys and values."]


def test_long_session_stays_small_and_hides_no_fault(store, show, browser):
    plain = np.random.default_rng(1).uniform(1, 2, (1, 100_000, 1)).astype(np.float16)
    arrays = {f"layers.{n}.{name}": plain.copy() for n in range(40) for name in ("keys", "values")}
    for number, position, value in [(3, 12_345, np.nan), (20, 99_001, -np.inf), (31, 777, 500)]:
        arrays[f"layers.{number}.keys"][0, position] = value
    arrays["layers.3.keys"][0, 12_344] = 60_000
    bring(store, arrays)
    assert show("s", width=380).stat().st_size < 5_000_000
    found = colours(browser, "keys")
    assert hover(browser, "keys", *found[NAN]).endswith("NaN at position 12345")
    assert hover(browser, "keys", *found[INFINITY]).endswith("infinity at position 99001")
    assert "largest norm 500 at position 777\n" in hover(browser, "keys", *found[SPIKE])
    assert not {NAN, INFINITY, SPIKE} & set(colours(browser, "values"))
    assert "NaN at position 12345, in the keys of layer 3" in browser.texts(".verdict p")

    def covered():
        tip = hover(browser, "values", 0.5, 0.5)
        first, last = map(int, re.search(r"positions (\d+)-(\d+)", tip).groups())
        assert shown_norm(tip) == pytest.approx(float(plain[0, first : last + 1].max()), rel=1e-4)
        return last - first

    before = covered()
    browser.mouse("mousePressed", ".keys canvas", 0.1, 0.5)
    browser.mouse("mouseReleased", ".keys canvas", 0.2, 0.5)
    assert covered() < before / 5
    assert browser.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_sink_does_not_wash_out_the_scale(store, show, browser):
    keys = np.linspace(1, 2, 40, dtype=np.float32).reshape(1, 40, 1)
    keys[0, 0] = 1e6
    bring(store, {"layers.0.keys": keys})
    show("s", scheme="dark")
    assert float(browser.texts(".ramp span")[1].removeprefix("≥")) < 5
    assert len(colours(browser, "keys")) >= 40
    assert "No layer has values." in browser.texts("p")


def test_extreme_doubles_and_zero_have_their_norms(store, show, browser):
    rows = [[3e300, 4e300], [3e-300, 4e-300], [0, 0]]
    store.ok("append", "s", stdin="".join(map(line, rows)))
    show("s")
    shown = [shown_norm(hover(browser, "keys", (i + 0.5) / 3, 0.5)) for i in range(3)]
    assert shown == pytest.approx([5e300, 5e-300, 0], rel=1e-3, abs=0)


def test_evicted_positions_are_a_gap(store, show, browser):
    store.ok("append", "s", "--window", 4, "--sinks", 4, stdin=counting(0, 1000))
    show("s")
    assert hover(browser, "keys", 0.5, 0.5) == "layer 0, positions 4-995\nnot held"
    assert hover(browser, "values", 0.99, 0.5).startswith("layer 0, position 999\nnorm 9990\n")


def test_windows_state_checkpoints_and_hostile_text(store, show, browser):
    text = "</script><!--<img src=x onerror=alert(1)>\"'&amp;@DATA@"
    tensors, entries = hybrid_file({text: text + "\x1b\u202e\n", "long": "é" * 100_000})
    bring(store, tensors, entries | {"kvkeep.model": text, "kvkeep.scope": text}, name=text)
    store.ok("checkpoint", text, "--label", text)
    assert show(text).stat().st_size < 100_000
    assert browser.texts(".held .caption") == [
        "Layer 0: state at position 6",
        "Layer 1: 0, 4-5; window 2 + 1 sink",
        "Layer 2: 0-5",
    ]
    assert hover(browser, "keys", 0.4, 0.25) == "layer 1, position 2\nnot held"
    assert (0, 0, 0, 0) in colours(browser, "keys")
    assert browser.texts("bdi").count(text) == 5
    assert {text + r"\x1b\u202e\n", "é" * 200 + "..."} <= set(browser.texts("bdi"))
    assert (browser.texts("img"), len(browser.texts("script"))) == ([], 2)
    assert browser.texts("title") == [f"{text} - kvkeep"]


def test_sessions_with_nothing_to_draw_say_why(store, show, browser):
    entries = {"version": "1", "position": "3", "kept": "[[0,3]]", "state_position": "3"}
    entries["layers.0"] = layer(states=[["ssm", "f32", [2]]])
    state = {"layers.0.state.ssm": np.ones(2, np.float32)}
    bring(store, state, {f"kvkeep.{key}": value for key, value in entries.items()}, "state")
    store.ok("append", "opaque", "--dtype", "ggml_20", stdin=line("00ff"))
    store.ok("append", "empty", stdin=counting(0, 1))
    store.ok("trim", "empty", "--rewind-to", 0)
    for name, reason in [
        ("state", "No layer has keys."),
        ("opaque", "The keys are opaque rows, which cannot be decoded."),
        ("empty", "No positions are held."),
    ]:
        show(name)
        assert reason in browser.texts("p")
        assert browser.texts("canvas") == []


def test_damaged_rows_are_drawn_as_such(store, show, browser):
    store.ok("append", "s", stdin=line([1234.5678], [1]))
    store.damage(struct.pack("=d", 1234.5678))
    show("s", status=1)
    assert hover(browser, "keys", 0.5, 0.5) == "layer 0, position 0\ndamaged"


def test_policy_stops_a_request(store, show, browser, tmp_path):
    store.ok("append", "s", stdin=counting(0, 1))
    show("s")
    script = tmp_path / "other.js"
    script.write_text("")
    blocked = browser.evaluate(f"""new Promise((done) => {{
        document.onsecuritypolicyviolation = (event) => done(event.originalPolicy);
        const script = document.createElement("script");
        script.onload = () => done("loaded");
        document.body.append(Object.assign(script, {{src: {json.dumps(script.as_uri())}}}));
    }})""")
    assert blocked.startswith("default-src 'none';")
    show("s")
