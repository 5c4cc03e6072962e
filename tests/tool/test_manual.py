"""The manual page in groff, and the completions in interactive shells."""

import json
import os
import pty
import select
import shlex
import subprocess
from pathlib import Path

import pytest

from harness import PATIENCE, Store, command_line, line, ok, refused

NAMES = [
    "a b  c",
    "b'$(touch ran)'",
    'c"`touch ran`"',
    "d\n touch ran\n",
    "e*;&|<>!!\\",
    "f:g=h@i",
    "g\x1b[2J\u202eé",
    "$(touch ran)",
    "~root",
    "it''$(touch ran)",
    "-dash",
    "pair one",
    "pair$two",
]
SHELLS = {
    "bash": (["bash", "--norc", "--noprofile"], "source ./_kvkeep"),
    "zsh": (["zsh", "-f"], "fpath=($PWD $fpath); autoload -U compinit; compinit -uD"),
}


def test_manual_has_every_command_and_option_and_no_warning():
    done = subprocess.run(
        ["groff", "-man", "-ww", "-Tutf8", "-P-cbou"],
        input=ok("help", "--manual"),
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stderr == ""
    text = " ".join(done.stdout.split())
    for topic in json.loads(ok("help", "--json")):
        assert topic["usage"].removesuffix(" [OPTIONS]") in text
        assert " ".join(topic["example"].split()) in text
        assert all(f"--{option['name']}" in text for option in topic["options"])


def test_manual_gives_the_json_of_every_command():
    notes = ok("help", "--manual").split(".SH NOTES ON THE COMMANDS")[1].split(".SH ")[0]
    sections = [part.split("\n", 1) for part in notes.replace("\\-", "-").split(".SS ")[1:]]
    covered = {name for title, text in sections if "JSON" in text for name in title.split(", ")}
    assert covered == {topic["name"] for topic in json.loads(ok("help", "--json"))} - {"help"}


def test_generated_texts_go_alone():
    assert "bash or zsh" in refused("help", "--completion", "fish", code=2)
    refused("help", "ls", "--manual", code=2)


class Shell:
    """A shell on a terminal, in which `kvkeep` only records its arguments."""

    def __init__(self, name, home):
        words, setup = SHELLS[name]
        self.home = home
        (home / "_kvkeep").write_text(ok("help", "--completion", name))
        path = f"{Path(command_line()[0]).parent}{os.pathsep}{os.environ['PATH']}"
        self.terminal, inner = pty.openpty()
        self.process = subprocess.Popen(
            words,
            cwd=home,
            env={"PATH": path, "HOME": str(home), "TERM": "vt100", "LC_ALL": "C.UTF-8"},
            preexec_fn=lambda: os.login_tty(inner),
        )
        os.close(inner)
        record = "kvkeep() { printf '%s\\0' \"$@\" >typed; }"
        self.enter(f"{setup}; {record}; S={shlex.quote(str(home))}; PS1='re''ady> '")

    def enter(self, keys):
        os.write(self.terminal, f"{keys}; echo fin''ished\n".encode())
        screen = b""
        while b"ready> " not in screen.partition(b"finished")[2]:
            assert select.select([self.terminal], [], [], PATIENCE)[0], screen
            screen += os.read(self.terminal, 1 << 16)
        return screen

    def completed(self, keys):
        """The arguments that these keys, with their tabs, lead to."""
        (self.home / "typed").unlink(missing_ok=True)
        screen = self.enter(f"kvkeep {keys} ")
        assert b"\x1b[2J" not in screen
        assert not (self.home / "ran").exists()
        return (self.home / "typed").read_bytes().decode().split("\0")[:-1]


@pytest.fixture(scope="module", params=SHELLS)
def shell(request, tmp_path_factory):
    home = tmp_path_factory.mktemp(request.param)
    store = Store(home / "my store")
    for name in NAMES:
        store.ok("append", "--durability", "none", "--", name, stdin=line([1]))
    (home / "input.jsonl").touch()
    running = Shell(request.param, home)
    yield running
    running.process.kill()
    running.process.wait()
    os.close(running.terminal)


@pytest.mark.parametrize(
    ("keys", "last"),
    [
        ("repo\t", "report"),
        ("help verif\t", "verify"),
        ("--vers\t", "--version"),
        ("ls x --larg\t", "--larger-than"),
        ("ls x --sort si\t", "size"),
        ("append x --dtype=bf\t", "--dtype=bf16"),
        ("append x --durability r\t", "relaxed"),
        ("rm x --sc\t", "--scope"),
        ("budget x --margin d\t", "default"),
        ("serve x --share\t", "--share-keys"),
        ("serve x -- sha256su\t", "sha256sum"),
        ("serve x -- llama-server -m inp\t", "input.jsonl"),
        ("append x s inp\t", "input.jsonl"),
        ("report x -o inp\t", "input.jsonl"),
        ("dump --layer 3 --csv my\\ store a\t", "a b  c"),
        ("rm ~/'my store' x y a\\ \t", "a b  c"),
        ('rm "$S/my store" f:g=\t', "f:g=h@i"),
        ("rm 'my store' -- -\t", "-dash"),
        ("rm 'my store' pair\\$\t", "pair$two"),
        ("rm 'my store' \\$\t", "$(touch ran)"),
        ("rm 'my store' \\~\t", "~root"),
        ("rename 'my store' x a\t", "a"),
        ("rm missing a\t", "a"),
        ("rm '$(touch ran)' a\t", "a"),
    ],
)
def test_tab_completes(shell, keys, last):
    assert shell.completed(keys)[-1] == last


def test_store_is_completed_as_a_directory(shell):
    assert shell.completed("ls my\t")[-1].rstrip("/") == "my store"


@pytest.mark.parametrize("quote", ["", "'", '"'])
def test_any_name_reaches_the_tool_as_it_is(shell, quote):
    for name in NAMES:
        if name[0] in "abcdefgi":
            typed = name[:2] if name[0] == "i" else name[0]
            assert shell.completed(f"show 'my store' {quote}{typed}\t")[2:] == [name]


def test_tab_does_not_run_what_is_on_the_line(shell):
    shell.enter("kvkeep show $(touch ran) `touch ran` \t\x15 kvkeep show $(touch ran) a\t\x15 :")
    assert not (shell.home / "ran").exists()
