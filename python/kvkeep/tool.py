"""Runs the kvkeep command that lies beside the extension, so that its results are the package's."""

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _native
from .errors import Error, InvalidError, StorageError, error_for

if TYPE_CHECKING:
    from .store import Store

_LONGEST_TIMEOUT = 1e9
_WRONG_USAGE = 2


def run(
    command: str, store: "Store", names: Sequence[str], flags: Mapping[str, object]
) -> tuple[Any, Error | None]:
    """A command's JSON, and the failure that came with it. A failure with no JSON is raised.

    A flag is left out if its value is None or False.
    """
    store._check_open()
    timeout = store._options["timeout_ms"] / 1000
    shared = {
        "json": True,
        "timeout": timeout if timeout <= _LONGEST_TIMEOUT else None,
        "allow-network": bool(store._options["allow_network"]),
    }
    options = [
        f"--{flag}" if value is True else f"--{flag}={value}"
        for flag, value in (shared | dict(flags)).items()
        if value is not None and value is not False
    ]
    if any("\0" in option for option in options):
        raise InvalidError("a path cannot hold a zero byte")
    program = Path(_native.__file__).with_name("kvkeep")
    # Names are UTF-8, whatever the encoding of paths.
    operands = [os.fsencode(store.path), *(name.encode() for name in names)]
    try:
        # In its own process group it hears no Ctrl-C, and ends only if this call is interrupted.
        done = subprocess.run(
            [program, command, *options, "--", *operands],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=os.environ | {"KVKEEP_JSON_ERRORS": "1"},
            process_group=0,
            check=False,
        )
    except OSError as error:
        raise StorageError(f"cannot run {program}: {error.strerror}") from error
    failure = _failure(done)
    if done.returncode in (0, 1) and done.stdout.endswith(b"}\n"):
        return json.loads(done.stdout), failure
    raise failure or StorageError(f"kvkeep {command} ended without a result")


def _failure(done: "subprocess.CompletedProcess[bytes]") -> Error | None:
    lines = done.stderr.splitlines()
    # Any other line begins with the tool's name, or is advice on its usage.
    for line in lines:
        if line.startswith(b"{"):
            failure = json.loads(line)
            return error_for(failure["status"], failure["message"].encode())
    if done.returncode == 0:
        return None
    if done.returncode == _WRONG_USAGE:
        return error_for("invalid", lines[0].removeprefix(b"kvkeep: "))
    if done.returncode < 0 or not lines:
        return StorageError(f"the kvkeep command ended with status {done.returncode}")
    message = lines[-1].removeprefix(b"kvkeep: ")
    return error_for("damaged" if b"stopped by a crash" in message else "io", message)
