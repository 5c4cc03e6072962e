import os
import shlex
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parents[1]
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror"]


def run(*command: str | Path, cwd: Path | None = None, **variables: str | Path) -> str:
    """Returns the output of a command that must succeed, with no LD_LIBRARY_PATH unless given."""
    environment = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    environment |= {name: str(value) for name, value in variables.items()}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout


def pkg_config(prefix: Path, *arguments: str) -> list[str]:
    search = os.pathsep.join([str(prefix / "lib/pkgconfig"), os.getenv("PKG_CONFIG_PATH", "")])
    return shlex.split(run("pkg-config", *arguments, PKG_CONFIG_PATH=search))


def needed_libraries(binary: Path) -> list[str]:
    lines = run("objdump", "-p", binary).splitlines()
    return [line.split()[1] for line in lines if "NEEDED" in line]
