"""What an installed prefix holds, and what its libraries show to a linker."""

import os
import re
import subprocess

import pytest

from commands import (
    REPOSITORY,
    declared_functions,
    defined_symbols,
    needed_libraries,
    pkg_config,
    run,
)

LIBRARIES = [("kvkeep", "kvkeep.h"), ("kvkeep-formats", "kvkeep_formats.h")]


@pytest.mark.parametrize(("library", "header"), LIBRARIES)
@pytest.mark.parametrize(("suffix", "visible"), [("so", "--dynamic"), ("a", "--extern-only")])
def test_library_exports_just_what_its_header_declares(prefix, library, header, suffix, visible):
    symbols = defined_symbols(visible, prefix / f"lib/lib{library}.{suffix}")
    assert symbols == declared_functions(prefix / "include" / header)
    assert all(symbol.startswith("kvk_") for symbol in symbols)


def test_core_library_needs_only_lmdb_and_libmd(prefix):
    names = {name.split(".")[0] for name in needed_libraries(prefix / "lib/libkvkeep.so")}
    system = {name for name in names if re.fullmatch(r"libc|libm|libpthread|ld-linux.*", name)}
    assert names - system == {"liblmdb", "libmd"}


@pytest.mark.parametrize("module", ["kvkeep", "kvkeep-formats"])
def test_pkg_config_gives_the_version_of_the_header(prefix, module):
    (version,) = pkg_config(prefix, "--modversion", module)
    assert f'#define KVK_VERSION "{version}"' in (prefix / "include/kvkeep.h").read_text()


def test_readme_shell_example_runs_from_a_moved_prefix(prefix, tmp_path):
    readme = (REPOSITORY / "README.md").read_text()
    block = re.search(r"## From the shell\s+```sh\n(.*?)```", readme, re.DOTALL)
    assert block
    output = run("/bin/sh", "-ec", block[1], cwd=tmp_path, PATH=prefix / "bin")
    assert "0.6" in output
    assert "copy" in output


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("man/man1/kvkeep.1", ["--manual"]),
        ("bash-completion/completions/kvkeep", ["--completion", "bash"]),
        ("zsh/site-functions/_kvkeep", ["--completion", "zsh"]),
    ],
)
def test_manual_and_completions_are_in_the_standard_places(prefix, path, words):
    printed = run(prefix / "bin/kvkeep", "help", *words)
    assert (prefix / "share" / path).read_text().strip() == printed.strip() != ""


def test_tool_finds_its_companion_through_a_link(prefix, tmp_path):
    (tmp_path / "link").symlink_to(prefix / "bin/kvkeep")
    bare = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    done = subprocess.run([tmp_path / "link", "remote-ls", "s3://"], env=bare, capture_output=True)
    assert b"a bucket's name" in done.stderr
    words = [tmp_path / "link", "serve", "s", "--", "server", "--port", "x"]
    assert b"not a port" in subprocess.run(words, env=bare, capture_output=True).stderr
