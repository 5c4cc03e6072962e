"""Hands a tokenizer to the tool, which alone knows how tokens are spelled."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import NamedTemporaryFile
from typing import Any, Protocol

from .snapshot import StrPath


class _HasVocabulary(Protocol):
    def get_vocab(self) -> dict[str, int]: ...


Tokenizer = StrPath | _HasVocabulary
"""A tokenizer of transformers or tokenizers; or a GGUF file, a tokenizer.json or its folder."""

# transformers' tokenizers that are written in Python, each by an attribute that only it has.
_DECODERS: dict[str, list[dict[str, str]]] = {
    "sp_model": [{"type": "Metaspace", "replacement": "\u2581"}, {"type": "ByteFallback"}],
    "byte_decoder": [{"type": "ByteLevel"}],
    "wordpiece_tokenizer": [{"type": "WordPiece", "prefix": "##"}],
}


@contextmanager
def tokenizer_file(tokenizer: Tokenizer | None) -> Iterator[str | None]:
    if tokenizer is None:
        yield None
    elif isinstance(tokenizer, str | os.PathLike):
        yield os.fsdecode(tokenizer)
    else:
        with NamedTemporaryFile(prefix="kvkeep-", suffix=".json") as file:
            file.write(_as_json(tokenizer).encode())
            file.flush()
            yield file.name


def _as_json(tokenizer: Any) -> str:
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if hasattr(backend, "to_str"):
        return str(backend.to_str())
    steps = next((x for name, x in _DECODERS.items() if hasattr(tokenizer, name)), None)
    if steps is None:
        raise TypeError(
            f"cannot read the tokens of a {type(tokenizer).__name__}; give a tokenizer of "
            "transformers or tokenizers, or the path of a GGUF file or a tokenizer.json"
        )
    added = [
        {"id": number, "content": token.content, "special": token.special}
        for number, token in tokenizer.added_tokens_decoder.items()
    ]
    model = {"vocab": tokenizer.get_vocab()}
    return json.dumps({"model": model, "added_tokens": added, "decoder": {"decoders": steps}})
