"""Programs build and run against kvkeep by each route that the docs give."""

import json
import re
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from commands import (
    C_GUIDE,
    HERE,
    REPOSITORY,
    STRICT,
    build_with_cmake,
    needed_libraries,
    pkg_config,
    run,
)

EXPORT = HERE / "export.c"


def assert_resumes(program: Path, **variables: Path) -> None:
    """Runs the guide's program past its window, each time as a new process."""
    lines = [run(program, cwd=program.parent, **variables) for _ in range(10)]
    assert lines == [
        f"position {n}, {min(n, 8)} held, first key [0.1, 0.2]\n" for n in range(1, 11)
    ]
    assert "".join(lines[:2]) in C_GUIDE.read_text()


def assert_exports(program: Path, **variables: Path) -> None:
    run(program, cwd=program.parent, **variables)
    assert load_file(program.parent / "chat.safetensors")["layers.0.values"].tolist() == [[[10]]]


def test_example_program_links_through_pkg_config(prefix, example, tmp_path):
    program = tmp_path / "program"
    flags = pkg_config(prefix, "--cflags", "--libs", "kvkeep")
    run("cc", "-std=c11", *STRICT, example, *flags, "-o", program)
    assert "libkvkeep.so.0" in needed_libraries(program)
    assert_resumes(program, LD_LIBRARY_PATH=prefix / "lib")


def test_example_program_links_statically_through_pkg_config(prefix, example, tmp_path):
    program = tmp_path / "program"
    flags = pkg_config(prefix, "--static", "--cflags", "--libs", "kvkeep")
    run("cc", "-static", example, *flags, "-o", program)
    assert needed_libraries(program) == []
    assert_resumes(program)


def test_example_program_links_through_find_package(prefix, example, tmp_path):
    program = build_with_cmake(
        tmp_path / "build", CMAKE_PREFIX_PATH=prefix, SOURCE=example, LIBRARY="kvkeep::kvkeep"
    )
    assert_resumes(program)


def test_formats_links_statically_through_pkg_config(prefix, tmp_path):
    program = tmp_path / "program"
    flags = pkg_config(prefix, "--static", "--cflags", "--libs", "kvkeep-formats")
    run("cc", "-static", EXPORT, *flags, "-o", program)
    assert_exports(program)


@pytest.mark.parametrize(
    ("component", "library"), [("formats", "kvkeep::formats"), ("static", "kvkeep::formats_static")]
)
def test_formats_links_through_find_package(prefix, tmp_path, component, library):
    program = build_with_cmake(
        tmp_path, CMAKE_PREFIX_PATH=prefix, SOURCE=EXPORT, COMPONENTS=component, LIBRARY=library
    )
    assert ("libkvkeep.so.0" in needed_libraries(program)) == (component != "static")
    assert_exports(program)


def test_find_package_refuses_an_unknown_component(prefix, tmp_path):
    with pytest.raises(AssertionError, match='component "teleport" is not available'):
        build_with_cmake(tmp_path, CMAKE_PREFIX_PATH=prefix, COMPONENTS="teleport")


@pytest.mark.parametrize("standard", ["c++11", "c++20"])
def test_headers_work_from_cpp(prefix, tmp_path, standard):
    program = tmp_path / "program"
    flags = pkg_config(prefix, "--cflags", "--libs", "kvkeep-formats")
    run("c++", f"-std={standard}", *STRICT, "-x", "c++", EXPORT, *flags, "-o", program)
    assert_exports(program, LD_LIBRARY_PATH=prefix / "lib")


def test_add_subdirectory_gives_the_library_and_leaves_the_parent_alone(example, tmp_path):
    build = tmp_path / "build"
    program = build_with_cmake(
        build,
        KVKEEP_SOURCE=REPOSITORY,
        KVKEEP_TOOL="OFF",
        SOURCE=example,
        LIBRARY="kvkeep::kvkeep_static",
        CMAKE_EXPORT_COMPILE_COMMANDS="ON",
    )
    assert_resumes(program)

    assert json.loads(run("ctest", "--show-only=json-v1", cwd=build))["tests"] == []
    run("cmake", "--install", build, "--prefix", tmp_path / "prefix")
    assert not (tmp_path / "prefix").exists()
    assert "CMAKE_BUILD_TYPE:STRING=\n" in (build / "CMakeCache.txt").read_text()
    commands = json.loads((build / "compile_commands.json").read_text())
    (command,) = (entry["command"] for entry in commands if entry["file"] == str(example))
    assert re.findall(r" (-[DIWf]\S*)", command) == [f"-I{REPOSITORY}/include"]
