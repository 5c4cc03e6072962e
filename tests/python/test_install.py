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
    """The sdist and the wheel, and the build, which an install from the checkout uses again."""
    path = tmp_path_factory.mktemp("dist")
    options = ["--no-isolation", "--sdist", "--wheel", f"-Cbuild-dir={path}/build", "-o", path]
    run(sys.executable, "-m", "build", *options, cwd=REPOSITORY, env=BUILD)
    return path


def git_url(dist, path):
    """A repository of the sdist's files, which shows that those are enough."""
    with tarfile.open(next(dist.glob("*.tar.gz"))) as archive:
        archive.extractall(path, filter="data")
    source = next(path.glob("kvkeep-*"))
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "All"]):
        run("git", *command, cwd=source)
    return [f"git+file://{source}"]


ROUTES = {
    "checkout": lambda dist, path: [f"--config-settings=build-dir={dist}/build", "."],
    "wheel": lambda dist, path: dist.glob("*.whl"),
    "git": git_url,
}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_the_package_and_the_command_work_outside_the_checkout(route, dist, tmp_path):
    python, command = tmp_path / "env/bin/python", tmp_path / "env/bin/kvkeep"
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    pip = [python, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--no-cache-dir"]
    run(*pip, *route(dist, tmp_path), cwd=REPOSITORY, env=BUILD)

    program = "import kvkeep; kvkeep.open('s').session('chat').update([1], [10])"
    run(python, "-c", program, cwd=tmp_path)
    assert '"values"' in run(command, "dump", "s", "chat", "--json", cwd=tmp_path)
    assert kvkeep.__version__ in run(python, "-m", "kvkeep", "--version", cwd=tmp_path)


def test_the_wheel_is_typed_and_holds_only_the_package(dist):
    (wheel,) = dist.glob(f"kvkeep-{kvkeep.__version__}-cp311-abi3-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {"kvkeep/py.typed", "kvkeep/_native.pyi"} <= set(names)
    assert [
        x for x in names if not x.startswith("kvkeep") or x.endswith((".h", ".a", ".pyc"))
    ] == []
