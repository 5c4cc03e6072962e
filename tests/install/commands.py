import os
import re
import shlex
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parents[1]
C_GUIDE = REPOSITORY / "docs/own-engine.md"
LLAMA = Path(os.environ["LLAMA_BIN"]).parent if "LLAMA_BIN" in os.environ else None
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


def declared_functions(header: Path) -> set[str]:
    return set(re.findall(r"^KVK_API [^(;]*?(\w+)\(", header.read_text(), re.MULTILINE))


def defined_symbols(*arguments: str | Path) -> set[str]:
    rows = (line.split() for line in run("nm", "--defined-only", *arguments).splitlines())
    return {row[2] for row in rows if len(row) == 3}


def build_with_cmake(build: Path, **settings: str | Path) -> Path:
    definitions = [f"-D{name}={value}" for name, value in settings.items()]
    run("cmake", "-S", HERE / "user", "-B", build, *definitions)
    run("cmake", "--build", build, "--parallel", str(os.cpu_count()))
    return build / "program"
