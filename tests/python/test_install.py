"""The ways to install the package, each into an empty environment."""

import os
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import pytest

import kvkeep

REPOSITORY = Path(__file__).parents[2]
CLEAN = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}

# The build's tools come from this environment, and it is not optimised, to save time.
BUILD = CLEAN | {"PYTHONPATH": sysconfig.get_path("purelib"), "SKBUILD_CMAKE_BUILD_TYPE": "None"}


def run(*command, cwd, env=CLEAN):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The sdist; a repository of its files, which shows that those are enough; and their wheel."""
    path = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "build", "--no-isolation", "-o", path]
    run(*build, "--sdist", cwd=REPOSITORY, env=BUILD)
    with tarfile.open(next(path.glob("*.tar.gz"))) as archive:
        archive.extractall(path, filter="data")
    source = (path / f"kvkeep-{kvkeep.__version__}").rename(path / "source")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "All"]):
        run("git", *command, cwd=source)
    run(*build, "--wheel", *one_build(path), cwd=source, env=BUILD)
    return path


def one_build(dist):
    """Every route compiles the same files, so they share the objects."""
    return [f"-Cbuild-dir={dist}/build", f"-Ccmake.source-dir={dist}/source"]


ROUTES = {
    "checkout": lambda dist: [*one_build(dist), "."],
    "wheel": lambda dist: dist.glob("*.whl"),
    "git": lambda dist: [*one_build(dist), f"git+file://{dist}/source"],
}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_the_package_and_the_command_work_outside_the_checkout(route, dist, tmp_path):
    python, command = tmp_path / "env/bin/python", tmp_path / "env/bin/kvkeep"
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    pip = [python, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--no-cache-dir"]
    run(*pip, *route(dist), cwd=dist / "source", env=BUILD)

    program = "import kvkeep; s = kvkeep.open('s').session('chat'); s.update([1], [10]); s.stats()"
    run(python, "-c", program, cwd=tmp_path)
    assert '"values"' in run(command, "dump", "s", "chat", "--json", cwd=tmp_path)
    assert kvkeep.__version__ in run(python, "-m", "kvkeep", "--version", cwd=tmp_path)
    for words in ([command], [python, "-m", "kvkeep"]):
        done = subprocess.run([*words, "remote-ls", "s3://"], env=CLEAN, capture_output=True)
        assert b"a bucket's name" in done.stderr  # which only kvkeep-remote says
        serve = [*words, "serve", "s", "--", "server", "--port", "x"]
        assert b"not a port" in subprocess.run(serve, env=CLEAN, capture_output=True).stderr


def test_the_wheel_is_typed_and_holds_only_the_package(dist):
    (wheel,) = dist.glob(f"kvkeep-{kvkeep.__version__}-cp311-abi3-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {"kvkeep/py.typed", "kvkeep/_native.pyi"} <= set(names)
    assert [
        x for x in names if not x.startswith("kvkeep") or x.endswith((".h", ".a", ".pyc"))
    ] == []
