import os
import re
from pathlib import Path

import pytest

from commands import C_GUIDE, LLAMA, REPOSITORY, run


@pytest.fixture(scope="session")
def prefix(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A plain build, installed and then moved, with its build directory gone."""
    root = tmp_path_factory.mktemp("install")
    # Beside the release build and with its flags, so that ccache has the objects.
    build = REPOSITORY / f"build/plain-{os.getpid()}"
    run(
        "cmake",
        *("-S", REPOSITORY, "-B", build),
        "-GNinja",
        "-DKVKEEP_TESTS=OFF",
        f"-DKVKEEP_WERROR={os.getenv('KVKEEP_WERROR', 'OFF')}",
        "-DCMAKE_INSTALL_LIBDIR=lib",
        f"-Dllama_ROOT={LLAMA}" if LLAMA else "-DKVKEEP_LLAMA=OFF",
    )
    run("cmake", "--build", build, "--parallel", str(os.cpu_count()))
    run("cmake", "--install", build, "--prefix", root / "first")
    run("cmake", "-E", "rm", "-r", build)
    return (root / "first").rename(root / "moved")


@pytest.fixture
def example(tmp_path: Path) -> Path:
    """The guide's first C block, as a file."""
    block = re.search(r"```c\n(.*?)```", C_GUIDE.read_text(), re.DOTALL)
    assert block
    path = tmp_path / "example.c"
    path.write_text(block[1])
    return path
