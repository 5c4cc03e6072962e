"""`model.generate`, resumed and saved.

1. request.py works out what the call asks for, and prompts.py takes its batch apart.
2. rows.py restores each row, and reads it up to the column from which `generate` takes over.
3. batch.py joins the rows into an ordinary cache, which `model.generate` is given.
4. answers.py takes the sequences out of that cache again, and saves them.

Whatever goes wrong before `model.generate` is called, it is still called, with the caller's own
arguments. So it runs once, and the errors that the caller sees are its own.
"""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from operator import index
from typing import Any

import torch

from ..errors import Error, InvalidError, UnsupportedError
from ..remote import Remote
from ..store import Store
from ..update import Update
from .anatomy import check_supported
from .answers import Answers
from .batch import Part, fill_static, join
from .calling import Calling, ordinary_tensors
from .hooks import watching
from .inputs import tensor_of
from .origin import log
from .profile import Profile, profile_of, unwrap
from .prompts import Prompts
from .request import Request
from .rope import regime_of
from .rows import Keeping, Names, Rows
from .trials import check_batches

# A pass of its own costs a row about as much as this many more tokens in the batch's.
_SPARE_TOKENS_ON_A_CPU = 8
_SPARE_TOKENS = 128


def generate(
    store: Store,
    model: Any,
    inputs: Any,
    session: str | Sequence[str | None] | None = None,
    *,
    scope: str | Sequence[str] = "",
    public: str | Sequence[str | None] | None = None,
    checkpoints: Iterable[int] = (),
    weights: str | None = None,
    remote: Remote | None = None,
    replace: bool = False,
    push: bool = False,
    **options: Any,
) -> Any:
    """What `model.generate(**inputs, **options)` returns, resumed from the store and saved to it.

    `inputs` is the output of a tokenizer or a processor, or only the ids. If `model` is a pipeline,
    it is what that takes, and the result is the pipeline's.

    `session`, `scope` and `public` may each be a list, with an entry for each row. They,
    `checkpoints`, `weights` and `remote` are as for `resume`, and `replace` is as for its `save`.
    With `push`, what is saved also goes to `remote`: by name, or with no session by prefix.

    A fault of the store's, or a call that cannot be cached, costs a warning from the logger
    "kvkeep.transformers", and never the answer. At INFO, it says how much each row reused.
    """
    keeping = Keeping(store, weights, [*map(index, checkpoints)], remote, replace, push)
    names = _Naming(session, scope, public)
    if not isinstance(model, torch.nn.Module) and hasattr(model, "postprocess"):
        pipeline = copy.copy(model)
        pipeline.model = _Resumed(model.model, partial(_generate, keeping, model.model, names.next))
        return pipeline(inputs, **options)
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"the model must be one of transformers', not {type(model).__name__}")
    return _generate(keeping, model, names.all, **_as_options(model, inputs) | options)


def prefill(
    store: Store,
    model: Any,
    inputs: Any,
    session: str | Sequence[str | None] | None = None,
    pin: bool = False,
    *,
    scope: str | Sequence[str] = "",
    public: str | Sequence[str | None] | None = None,
    checkpoints: Iterable[int] = (),
    weights: str | None = None,
    remote: Remote | None = None,
    replace: bool = False,
    push: bool = False,
) -> int:
    """Computes and stores the whole prompt, and returns how many tokens are stored.

    The arguments are those of `generate`, and `pin` protects the session from the budget. With a
    batch, the result is the sum over its rows. It raises if it cannot store the prompt, except
    that one with no session and no pin may be cut to what the budget has room for.
    """
    keeping = Keeping(store, weights, [*map(index, checkpoints)], remote, replace, push)
    model = unwrap(model)
    profile = profile_of(model, weights, thorough=True)
    given = {name: x for name, x in _as_options(model, inputs).items() if x is not None}
    if "inputs" in given:
        given["input_ids"] = given.pop("inputs")
    prompts = Prompts.of(model, given).rows
    names = _Naming(session, scope, public).all(len(prompts))
    rows = Rows(keeping, model, profile, prompts, names, forgives=False)
    update = Update(checkpoint=not profile.anatomy.can_go_back, pin=pin or None)
    with watching():
        rows.resume()
        for row in rows:
            rows.read(row, len(row.origin.ids))
    rows.check_model(thorough=True)
    for row in rows:
        rows.save(row, row.cache, row.origin.ids, rows.moment(row.cache, row.position), update)
    stored, asked = sum(x.base.position for x in rows), sum(x.position for x in rows)
    if stored < asked:
        log.warning("the budget has room for only %d of the %d tokens", stored, asked)
    return stored


class _Naming:
    """Deals out the names of a call's rows. A pipeline brings them in several batches."""

    def __init__(self, *given: Any) -> None:
        self._given: list[Any] = [
            list(x) if isinstance(x, Iterable) and not isinstance(x, str | bytes) else x
            for x in given
        ]
        for name, x in zip(Names._fields, self._given, strict=True):
            for each in x if isinstance(x, list) else [x]:
                if not isinstance(each, str | None):
                    raise TypeError(f"{name} must be a string, not {type(each).__name__}")
        self._dealt = 0

    def next(self, count: int) -> list[Names]:
        start, self._dealt = self._dealt, self._dealt + count
        self._check(lambda length: length >= self._dealt)
        return [
            Names(*(x[row] if isinstance(x, list) else x for x in self._given))
            for row in range(start, self._dealt)
        ]

    def all(self, count: int) -> list[Names]:
        names = self.next(count)
        self._check(lambda length: length == count)
        return names

    def _check(self, fits: Callable[[int], bool]) -> None:
        for name, x in zip(Names._fields, self._given, strict=True):
            if isinstance(x, list) and not fits(len(x)):
                raise InvalidError(
                    f"{name} has {len(x)} entries for {self._dealt} rows; give one for each row"
                )


class _Resumed:
    """A model with another `generate`, for a copy of a pipeline."""

    def __init__(self, model: Any, generate: Callable[..., Any]) -> None:
        self._model, self.generate = model, generate

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._model(*args, **kwargs)


def _as_options(model: Any, inputs: Any) -> dict[str, Any]:
    if isinstance(inputs, str):
        raise TypeError("give the prompt's token ids, not its text, or a pipeline as the model")
    if inputs is None or (torch.is_tensor(inputs) and inputs.dim() > 1):
        return {"inputs": inputs}
    options = dict(inputs) if isinstance(inputs, Mapping) else {"input_ids": inputs}
    for name, x in options.items():
        if name.endswith(("input_ids", "attention_mask", "token_type_ids")) and x is not None:
            options[name] = torch.atleast_2d(tensor_of(x, model.device))
    return options


def _generate(
    keeping: Keeping, model: Any, naming: Callable[[int], list[Names]], /, **options: Any
) -> Any:
    batches = (options.get(name) for name in ("inputs", "input_ids", "inputs_embeds"))
    names = naming(next((len(x) for x in batches if x is not None), 1))
    # transformers' models differ in what they call their first argument.
    first = [options["inputs"]] if options.get("inputs") is not None else []
    try:
        # PEFT's wrapper of a causal model hands its settings on only once `generate` is called.
        if hasattr(model, "base_model_prepare_inputs_for_generation"):
            unwrap(model).generation_config = model.generation_config
        with watching():
            request, rows, joined, held = _prepare(keeping, unwrap(model), names, options)
            cache = joined if request.static is None else request.static
            answers = Answers(request, rows, cache)
            resumed = request.with_cache(rows.model, rows.profile.calling, cache)
    except Exception as error:
        # Another error than kvkeep's own is most likely the caller's, and about to be raised.
        why = str(error) if isinstance(error, Error) else repr(error)
        log.warning("generating without the store: %s", why)
        answers = None
    if answers is None:
        options.pop("inputs", None)
        return model.generate(*first, **options)
    if cache is not joined and held:
        fill_static(cache, joined, held)
    del joined
    resumed.pop("inputs", None)
    resumed["stopping_criteria"] = [*(options.get("stopping_criteria") or ()), answers]
    with watching():
        output = model.generate(*first, **resumed)
    answers.save(output)
    return output


def _prepare(
    keeping: Keeping, model: Any, names: list[Names], options: dict[str, Any]
) -> tuple[Request, Rows, Any, int]:
    """Also gives the cache of the batch's first columns, and how many those are."""
    check_supported(model)
    request = Request.of(model, Calling.of(model), options)
    profile = profile_of(model, keeping.weights, thorough=True)
    _check_servable(model, profile, request)
    prompts, chunk = request.prompts, request.config.prefill_chunk_size
    rows = Rows(keeping, model, profile, prompts.rows, names, forgives=True, chunk=chunk)
    rows.resume()
    held = prompts.width - _left_to_generate(rows, chunk)
    for row in rows:
        rows.read(row, held - row.prompt.pad)
    parts = [Part(x.cache, x.prompt.pad) for x in rows for _ in range(request.copies)]
    with ordinary_tensors():
        joined = join(model, profile, parts, held, prompts.width)
    for row in rows:
        row.cache = None
    return request, rows, joined, held


def _check_servable(model: Any, profile: Profile, request: Request) -> None:
    layout, prompts = profile.anatomy.layout, request.prompts
    has_images = any(x.images for x in prompts.rows)
    if request.is_assisted and (has_images or not profile.anatomy.can_go_back):
        raise UnsupportedError("assisted decoding is resumed only for text and full attention")
    names = {x.name for _, x in layout.tensors}
    if request.static is not None and names != {"keys", "values"}:
        raise UnsupportedError(f"kvkeep cannot fill a static cache for {type(model).__name__}")
    text = model.config.get_text_config(decoder=True)
    if len({regime_of(text, x) for x in (prompts.width, *(len(x.ids) for x in prompts.rows))}) > 1:
        raise UnsupportedError("RoPE gives the batch's short rows other keys than they have alone")
    check_batches(model, profile, is_padded=any(x.pad for x in prompts.rows))


def _left_to_generate(rows: Rows, chunk: int | None) -> int:
    """How many of the prompt's last columns `generate` reads, in one pass for the whole batch."""
    # Phi-3's `generate` throws away a cache that ends short of long RoPE's lengths.
    if chunk or not rows.profile.anatomy.can_go_back or rows[0].origin.regime.is_long:
        return 1
    unread = [len(x.prompt.ids) - x.position for x in rows]
    spare = _SPARE_TOKENS_ON_A_CPU if rows.model.device.type == "cpu" else _SPARE_TOKENS
    most = max(x for x in unread if x <= min(unread) + spare)
    return min([most, *(len(x.prompt.ids) - x.prompt.images_end for x in rows if x.prompt.images)])
