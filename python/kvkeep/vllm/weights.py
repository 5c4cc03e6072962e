"""Digests of the files that vLLM loaded.

The weights in memory would not do: back ends repack them, and the CPU's leaves empty tensors.
"""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

from .._native import digest
from ..errors import UnsupportedError

_BESIDE_WEIGHTS = (
    "*.index.json",
    "adapter_config.json",
    "*quant*.json",
    "*processor*.json",
    "*.py",
)
_CHUNK = 16 << 20
_READERS = 8


class Weights:
    """A checkpoint or an adapter: a file, a folder or a name on the hub."""

    def __init__(self, path: Path, loaded_after_ns: int, load_format: str = "auto") -> None:
        self._path, self._since, self._format = path, loaded_after_ns, load_format
        with ThreadPoolExecutor(_READERS) as pool:
            self.digest = digest(*pool.map(_digest_file, self._files())).hex()
        self.check()

    def check(self) -> None:
        """Raises unless the files are still those that vLLM may have loaded."""
        files = self._files()
        way = [self._path, *(x for x in self._path.parents if x.is_symlink()), *files]
        for path in way:
            # Renaming, linking and writing all set this time, and nothing can set it back.
            if max(path.stat().st_ctime_ns, path.lstat().st_ctime_ns) > self._since:
                raise UnsupportedError(
                    f"{path} has changed since vLLM started, so it may not be what vLLM loaded; "
                    "restart vLLM"
                )

    def _files(self) -> list[Path]:
        if self._path.is_file():
            return [self._path]
        found = [] if self._format in ("pt", "npcache") else [*self._path.glob("*.safetensors")]
        found = found or [*self._path.glob("*.bin"), *self._path.glob("*.pt")]
        if not found:
            raise UnsupportedError(f"{self._path} has no weights that kvkeep can digest")
        for pattern in _BESIDE_WEIGHTS:
            found += self._path.glob(pattern)
        return sorted(found)


def weights_of(source: str, loaded_after_ns: int, load_format: str = "auto", **hub: Any) -> Weights:
    """Raises UnsupportedError, OSError or ValueError if the files cannot be vouched for."""
    if (path := Path(source).expanduser().absolute()).exists():
        return Weights(path, loaded_after_ns, load_format)
    # A commit's files never change, and vLLM may only just have downloaded them.
    folder = snapshot_download(source, local_files_only=True, allow_patterns=[], **hub)
    return Weights(Path(folder), 1 << 63, load_format)


def _digest_file(path: Path) -> bytes:
    with path.open("rb") as file:
        return digest(path.name.encode(), *map(digest, iter(lambda: file.read(_CHUNK), b"")))
