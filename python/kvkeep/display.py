"""HTML for Jupyter. Only `_tag` makes markup, and it escapes every string that is not its own."""

import html
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import TYPE_CHECKING, Any

from .errors import DamagedError

if TYPE_CHECKING:
    from .findings import Diff, Place, Stats
    from .layout import Layer, Model
    from .snapshot import SessionInfo, Snapshot

_SESSIONS = 20
_ROWS = 200
_TEXT = 200
_LEFT = "text-align: left"
# Python takes these for printable, but they look like nothing.
_INVISIBLE = re.compile("[\u034f\ufe00-\ufe0f\U000e0100-\U000e01ef]")


class _Markup(str):
    __slots__ = ()


def store(path: str | None, snapshot: "Snapshot") -> str:
    """It describes only the sessions that it lists, since a store may have very many."""
    usage = snapshot.usage()
    asked, reused = usage.counters.tokens_asked, usage.counters.tokens_reused
    facts = [
        _count(usage.sessions, "session"),
        f"{_size(usage.live_bytes)} of live data",
        f"{_size(usage.disk_bytes)} on disk",
        *([f"a budget of {_size(usage.budget)}"] if usage.budget else []),
        *([f"{reused / asked:.1%} of {_count(asked, 'prompt token')} reused"] if asked else []),
    ]
    names = list(snapshot)
    rows = [_listed(snapshot, name) for name in names[:_SESSIONS]]
    headings = ["session", "model", "tokens", "position", "size", "used", "notes"]
    title = ["Snapshot"] if path is None else ["Store ", _name(path)]
    return _block(_tag("p", *title, ": ", ", ".join(facts)), _table(headings, rows, len(names)))


def session(info: "SessionInfo") -> str:
    kept = ", ".join(
        f"{x.start}-{x.stop - 1}" if len(x) > 1 else f"{x.start}" for x in info.history.kept
    )
    facts = {
        "model": _model(info.model),
        "tokens": f"{info.seq_len:,} held, position {info.position:,}",
        "positions kept": kept or "none",
        "size": _size(info.bytes),
        "used": _date(info.used_at),
        "notes": _notes(info),
    }
    rows = [
        _tag("tr", _tag("th", key, style=_LEFT), _tag("td", value, style=_LEFT))
        for key, value in facts.items()
        if value
    ]
    alike = [(shape, list(layers)) for shape, layers in groupby(info.layout.layers, _shape)]
    layout = [(_numbers(layers), shape) for shape, layers in alike]
    return _block(
        _tag("p", "Session ", _name(info.name), f", revision {info.revision}"),
        _tag("table", *rows),
        _table(["layers", "tensors"], layout[:_SESSIONS], len(layout)),
    )


def absent(name: str, why: str) -> str:
    return _block(_tag("p", "Session ", _name(name), f": {why}"))


def stats(found: "Stats") -> str:
    lines = []
    if found.first_bad is not None:
        counts = (
            f"{_count(found.nan_count, 'NaN')} and {_count(found.inf_count, 'infinite number')}"
        )
        lines.append(f"{counts}; the first is at {_place(found.first_bad)}.")
        is_near = found.rewind_to == found.first_bad.position
        loss = "" if is_near else "; no later position is both kept and finite"
        lines.append(f"rewind({found.rewind_to}) goes back to before it{loss}.")
    elif checked := sum(x.count for x in found):
        lines.append(f"No NaN or infinity in {_count(checked, 'number')}.")
    else:
        lines.append("No numbers were checked.")
    if found.outliers:
        first = min(found.outliers, key=lambda x: x.position)
        heads = _count(len(found.outliers), "head")
        lines.append(f"Outliers in {heads}; the first is {first.value:.4g}, at {_place(first)}.")
    if found.opaque_tensors:
        lines.append(f"{_count(found.opaque_tensors, 'opaque tensor')} could not be decoded.")
    return _block(*(_tag("p", line) for line in lines), _records(found))


def diff(found: "Diff") -> str:
    if found.equal:
        lines = [f"Equal in {_count(found.compared, 'number')}."]
    elif found.first_position is None:
        lines = ["They differ."]
    else:
        lines = [f"They first differ at position {found.first_position}."]
    if found.first_token_position is not None:
        lines.append(f"The tokens first differ at position {found.first_token_position}.")
    if (first := found.first_difference) is not None:
        lines.append(
            f"The numbers first differ at {_place(first)}: {first.a} in A, {first.b} in B."
        )
    if found.positions[0] != found.positions[1]:
        lines.append("A is at position {}, and B at {}.".format(*found.positions))
    lines += found.mismatches[:_SESSIONS] + [f"Warning: {x}" for x in found.warnings[:_SESSIONS]]
    parts = [_tag("p", line) for line in lines]
    if (text := found.divergence) is not None:
        sides = {"both": text.before, "A": text.a, "B": text.b}
        rows = [(side, _tokens(tokens)) for side, tokens in sides.items()]
        parts.append(_table(["", f"the text diverges at position {text.position}"], rows, 0))
    return _block(*parts, _records(found.layers))


def frame(page: str) -> str:
    """Without allow-same-origin, the page's script cannot reach the notebook or its server."""
    style = "box-sizing: border-box; width: 100%; height: 760px; border: 0; resize: vertical"
    return _block(
        _tag("iframe", sandbox="allow-scripts", title="kvkeep report", style=style, srcdoc=page)
    )


def _tag(name: str, *children: str, **attributes: str) -> _Markup:
    opening = "".join(f' {key}="{html.escape(value)}"' for key, value in attributes.items())
    inside = "".join(x if isinstance(x, _Markup) else html.escape(_spelled(x)) for x in children)
    return _Markup(f"<{name}{opening}>{inside}</{name}>")


def _block(*children: str) -> str:
    # Or else Jupyter would typeset what stands between two dollar signs.
    return str(_tag("div", *children, **{"class": "tex2jax_ignore mathjax_ignore"}))


def _spelled(text: str) -> str:
    return "".join(
        x if x.isprintable() and not _INVISIBLE.match(x) else ascii(x)[1:-1] for x in text
    )


def _name(text: str) -> _Markup:
    shown = text if len(text) <= _TEXT else f"{text[:_TEXT]}..."
    return _tag("bdi", shown, style="white-space: pre-wrap")


def _tokens(texts: Sequence[str]) -> _Markup:
    style = "white-space: pre; unicode-bidi: isolate; margin-right: 4px; background: #8883"
    quoted = ('"' + re.sub(r'["\\]', r"\\\g<0>", x) + '"' for x in texts)
    return _tag("span", *(_tag("code", x, style=style) for x in quoted))


def _table(headings: Sequence[str], rows: Sequence[Sequence[object]], total: int) -> _Markup:
    if not rows:
        return _Markup()
    aligned = [_LEFT if isinstance(x, str) else "text-align: right" for x in rows[0]]

    def line(kind: str, cells: Iterable[object]) -> _Markup:
        pairs = zip(cells, aligned, strict=True)
        return _tag("tr", *(_tag(kind, _cell(x), style=style) for x, style in pairs))

    body = _tag("tbody", *(line("td", row) for row in rows))
    rest = [_tag("p", f"The first {len(rows)} of {total:,}.")] if total > len(rows) else []
    grid = _tag("table", _tag("thead", line("th", headings)), body)
    return _tag("div", _tag("div", grid, style="max-height: 600px; overflow: auto"), *rest)


def _records(rows: Sequence[Mapping[str, Any]]) -> _Markup:
    """Columns that say nothing of any row are left out."""
    shown = rows[:_ROWS]
    keys = [
        key
        for key in (shown[0] if shown else ())
        if any(row[key] is not None and row[key] is not False for row in shown)
    ]
    return _table(keys, [[row[key] for key in keys] for row in shown], len(rows))


def _cell(value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _listed(snapshot: "Snapshot", name: str) -> list[object]:
    try:
        one = snapshot[name]
        label = one.metadata().get("label")
    except DamagedError:
        return [_name(name), "", None, None, "", "", "damaged"]
    title = _tag("span", _name(name), *([_tag("div", _name(label))] if label else []))
    sizes = one.seq_len, one.position, _size(one.bytes)
    return [title, _model(one.model), *sizes, _date(one.used_at), _notes(one)]


def _model(model: "Model") -> _Markup:
    source = model.notes.get("source")
    where = [" (", _name(source), ")"] if source and source != model.name else []
    return _tag("span", _name(model.name or "unknown"), *where)


def _notes(info: "SessionInfo") -> str:
    notes = [
        info.pinned and "pinned",
        info.checkpoint_count and _count(info.checkpoint_count, "checkpoint"),
        info.inexact_from is not None and f"inexact from position {info.inexact_from}",
        info.scope and f"scope {info.scope}",
    ]
    return ", ".join(str(note) for note in notes if note)


def _shape(layer: "Layer") -> str:
    parts = [f"{x.name} {x.dtype} {_count(x.heads, 'head')} x {x.head_size}" for x in layer.tensors]
    parts += [f"state {x.name} {x.dtype} {' x '.join(map(str, x.shape))}" for x in layer.states]
    if layer.window is not None:
        parts.append(
            f"window {layer.window}" + f" + {_count(layer.sinks, 'sink')}" * bool(layer.sinks)
        )
    return "; ".join(parts)


def _numbers(layers: Sequence["Layer"]) -> str:
    first, last = layers[0].number, layers[-1].number
    if len(layers) > 1 and last - first == len(layers) - 1:
        return f"{first}-{last}"
    return ", ".join(str(layer.number) for layer in layers)


def _place(at: "Place") -> str:
    inside = f"state {at.tensor}" if at.head is None else f"{at.tensor}, head {at.head}"
    return f"position {at.position}, layer {at.layer}, {inside}, element {at.element}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _size(size: int) -> str:
    unit = max(size.bit_length() - 1, 0) // 10
    return f"{size / 1024**unit:.1f} {'KMGTPE'[unit - 1]}iB" if unit else f"{size} B"


def _date(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"
