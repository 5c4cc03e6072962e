"""Looking inside a cache: the tool's commands, and their JSON as Python's values."""

import math
import operator
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from . import tool
from .errors import InvalidError
from .findings import (
    BadNumber,
    Diff,
    Difference,
    Divergence,
    Outlier,
    Place,
    Report,
    Stats,
    TensorDiff,
    TensorStats,
)
from .snapshot import StrPath
from .vocabulary import Tokenizer, tokenizer_file

if TYPE_CHECKING:
    from .session import Session
    from .store import Store

_Json = Mapping[str, Any]


def stats(
    session: "Session", positions: range | None, layer: int | None, heads: bool, at: int | None
) -> Stats:
    flags = {"range": _range(positions), "layer": _natural(layer), "at": _natural(at)}
    found, _ = tool.run("stats", session.store, [_name(session)], flags)
    rows = Stats(
        _tensor_stats(entry["layer"], tensor, head, numbers)
        for entry in found["layers"]
        for tensor in entry["tensors"]
        for head, numbers in _parts(tensor, heads)
    )
    rows.finite, rows.nan_count, rows.inf_count = found["finite"], found["nan"], found["inf"]
    bad = found["first_bad"]
    rows.first_bad = bad and BadNumber(**_place(bad), value=float(bad["value"]))
    rows.outliers = [
        Outlier(**_place(x), value=x["value"], usual=x["usual"], count=x["count"])
        for x in found["outliers"]
    ]
    rows.rewind_to, rows.opaque_tensors = found["rewind_to"], found["opaque_tensors"]
    return rows


def diff(
    a: "Session",
    b: "Session",
    positions: range | None,
    tolerance: float,
    tokenizer: Tokenizer | None,
) -> Diff:
    names = [_name(a), _name(b)]
    flags: dict[str, object] = {"range": _range(positions), "tolerance": float(tolerance)}
    if b.store.path != a.store.path:
        flags["other-store"] = b.store.path
        if b.store._options["allow_network"]:
            flags["allow-network"] = True
    with tokenizer_file(tokenizer) as file:
        found, _ = tool.run("diff", a.store, names, flags | {"tokenizer": file})
    first, divergence, layers = found["first_difference"], found.get("divergence"), found["layers"]
    return Diff(
        equal=found["equal"],
        first_position=found["first_position"],
        first_layer=found["first_layer"],
        tokens=_pair(found["tokens"]),
        texts=_pair(found.get("texts")),
        tokens_differ=found["tokens_differ"],
        first_token_position=found["first_token_position"],
        divergence=divergence and Divergence(**divergence),
        first_difference=first
        and Difference(**_place(first), a=_exact(first["a"]), b=_exact(first["b"])),
        positions=_pair(found["positions"]),
        compared=found["compared"],
        mismatches=found["mismatches"],
        warnings=found["warnings"],
        layers=[_tensor_diff(x["layer"], None, x) for x in layers],
        tensors=[_tensor_diff(x["layer"], y["name"], y) for x in layers for y in x["tensors"]],
    )


def texts(session: "Session", tokenizer: Tokenizer, positions: range | None) -> list[str]:
    if tokenizer is None:
        raise TypeError("the text of tokens needs a tokenizer")
    name, wanted = _name(session), _range(positions)
    if positions is not None:
        session.ids(positions)  # The tool would leave out those that are not kept.
    with tokenizer_file(tokenizer) as file:
        flags = {"no-rows": True, "range": wanted, "tokenizer": file}
        return list(tool.run("dump", session.store, [name], flags)[0]["texts"])


def report(
    store: "Store",
    session: "Session | None",
    path: StrPath | None,
    mode: int,
    tokenizer: Tokenizer | None = None,
) -> Report:
    names = [] if session is None else [_name(session)]
    saved = None if path is None else str(Path(os.fsdecode(path)).absolute())
    with tokenizer_file(tokenizer) as file, TemporaryDirectory(prefix="kvkeep-") as scratch:
        page = Path(saved or f"{scratch}/report.html")
        flags = {"output": page, "mode": f"{operator.index(mode):o}", "tokenizer": file}
        _, damage = tool.run("report", store, names, flags)
        return Report(page.read_text("utf-8"), saved, None if damage is None else str(damage))


def _name(session: "Session") -> str:
    """Fails as any other read would. A command line cannot even carry some wrong names."""
    return session.store[session.name].name


def _natural(number: int | None) -> int | None:
    return None if number is None else int(operator.index(number))


def _range(positions: range | None) -> str | None:
    if positions is None:
        return None
    if not isinstance(positions, range) or positions.step != 1 or positions.start < 0:
        raise InvalidError(f"positions are a range from 0 up with a step of 1, not {positions!r}")
    return f"{positions.start}:{max(positions.start, positions.stop)}"


def _real(number: float | str | None) -> float:
    """JSON has infinity as text, and null for what has no measure."""
    return math.nan if number is None else float(number)


def _exact(numeral: str) -> float:
    """A 64-bit integer may have more digits than a float."""
    return int(numeral) if numeral.removeprefix("-").isdigit() else float(numeral)


def _pair(both: list[Any] | None) -> Any:
    return both and tuple(both)


def _place(found: _Json) -> dict[str, Any]:
    return {key: found[key] for key in Place.__match_args__}


def _parts(tensor: _Json, by_head: bool) -> Iterable[tuple[int | None, _Json]]:
    """State and opaque tensors have no heads."""
    return enumerate(tensor["heads"]) if by_head and tensor["heads"] else [(None, tensor)]


def _tensor_stats(layer: int, tensor: _Json, head: int | None, numbers: _Json) -> TensorStats:
    return TensorStats(
        layer=layer,
        tensor=tensor["name"],
        dtype=tensor["dtype"],
        state=tensor["state"],
        head=head,
        count=numbers["count"],
        **{key: _real(numbers[key]) for key in ("min", "max", "mean", "rms")},
        nan_count=numbers["nan"],
        inf_count=numbers["inf"],
        first_bad_position=numbers["first_bad_position"],
    )


def _tensor_diff(layer: int, tensor: str | None, found: _Json) -> TensorDiff:
    counts = {key: found[key] for key in ("first_position", "differing", "compared")}
    error, cosine = _real(found["max_error"]), _real(found["cosine"])
    return TensorDiff(layer, tensor, **counts, max_error=error, cosine=cosine)
