"""The installed adapter and chat, with a llama.cpp that the system does not know of."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from commands import (
    HERE,
    LLAMA,
    REPOSITORY,
    STRICT,
    build_with_cmake,
    declared_functions,
    defined_symbols,
    needed_libraries,
    pkg_config,
    run,
)

SOURCE = HERE / "resume_llama.c"
MODEL = Path(os.environ["KVKEEP_MODELS"]) / "llama.gguf"
OTHER_LLAMA = LLAMA.with_name("llama" if LLAMA.name != "llama" else "llama-1.0.0")


def assert_resumes(program):
    assert [run(program, MODEL, cwd=program.parent) for _ in range(2)] == ["0\n", "3\n"]


@pytest.mark.parametrize(("suffix", "visible"), [("so", "--dynamic"), ("a", "--extern-only")])
def test_adapter_exports_just_what_its_header_declares(prefix, suffix, visible):
    symbols = defined_symbols(visible, prefix / f"lib/libkvkeep-llama.{suffix}")
    assert symbols == declared_functions(prefix / "include/kvkeep_llama.h")


@pytest.mark.parametrize(
    ("components", "library"),
    [("llama", "kvkeep::llama"), ("llama;static", "kvkeep::llama_static")],
)
def test_adapter_links_through_find_package(prefix, tmp_path, components, library):
    program = build_with_cmake(
        tmp_path, CMAKE_PREFIX_PATH=prefix, SOURCE=SOURCE, COMPONENTS=components, LIBRARY=library
    )
    assert ("libkvkeep-llama.so.0" in needed_libraries(program)) == (components == "llama")
    assert_resumes(program)


def test_the_manuals_example_resumes_its_prompt(prefix, tmp_path):
    manual = (REPOSITORY / "docs/llama.md").read_text()
    source, commands = (re.search(f"```{kind}\n(.*?)```", manual, re.S)[1] for kind in ["c", "sh"])
    (tmp_path / "example.c").write_text(source)
    (tmp_path / "model.gguf").symlink_to(MODEL)
    (tmp_path / "store").mkdir()
    shutil.copy(HERE.parent / "llama/samples/before-probes.mdb", tmp_path / "store/data.mdb")
    first = run("bash", "-ec", commands, cwd=tmp_path, KV=prefix, LL=LLAMA)
    count, answer = re.fullmatch(r"reused 0 of (\d+) tokens\n(.+)\n", first).groups()
    second = run(tmp_path / "example", MODEL, cwd=tmp_path)
    assert second == f"reused {int(count) - 1} of {count} tokens\n{answer}\n"


@pytest.mark.parametrize(("compiler", "language"), [("cc", "c"), ("c++", "c++")])
def test_adapter_links_through_pkg_config(prefix, tmp_path, monkeypatch, compiler, language):
    monkeypatch.setenv("PKG_CONFIG_PATH", str(LLAMA / "lib/pkgconfig"), prepend=os.pathsep)
    flags = pkg_config(prefix, "--cflags", "--libs", "kvkeep-llama")
    flags += ["-isystem", LLAMA / "include", f"-Wl,-rpath,{prefix}/lib:{LLAMA}/lib"]
    run(compiler, *STRICT, "-x", language, SOURCE, *flags, "-o", tmp_path / "program")
    assert_resumes(tmp_path / "program")


@pytest.mark.parametrize(
    ("headers", "library", "expected"),
    [
        (LLAMA, OTHER_LLAMA, "another libllama is loaded"),
        (OTHER_LLAMA, LLAMA, "this program was built for another"),
    ],
)
def test_program_for_another_libllama_says_so(prefix, tmp_path, headers, library, expected):
    flags = [f"-I{prefix}/include", f"-I{headers}/include", f"-L{prefix}/lib", f"-L{LLAMA}/lib"]
    flags += ["-lkvkeep-llama", "-lkvkeep", "-lllama", f"-Wl,-rpath,{prefix}/lib:{LLAMA}/lib"]
    run("cc", SOURCE, *flags, "-o", tmp_path / "program")
    for soname in LLAMA.glob("lib/libllama.so.?"):
        (tmp_path / soname.name).symlink_to(library / "lib/libllama.so")
    environment = {**os.environ, "LD_LIBRARY_PATH": f"{tmp_path}:{library}/lib"}
    result = subprocess.run(
        [tmp_path / "program", MODEL], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert expected in result.stderr


def test_only_the_adapter_and_the_chat_know_where_llama_cpp_is(prefix):
    files = [*prefix.glob("bin/*"), *prefix.glob("lib/*.so")]
    knowing = {file.name for file in files if str(LLAMA) in run("objdump", "-p", file)}
    assert knowing == {"kvkeep-chat", "libkvkeep-llama.so"}


def test_chat_runs_from_a_moved_prefix(prefix, tmp_path):
    assert "Usage" in run(prefix / "bin/kvkeep-chat", "--help", cwd=tmp_path)


def test_chat_has_a_manual_page_with_its_options(prefix):
    text = run("groff", "-man", "-Tutf8", "-P-cbou", prefix / "share/man/man1/kvkeep-chat.1")
    assert re.search(r"--session NAME\s+the conversation", text)
