"""The manual's commands, against the binary's own help."""

import functools
import re

from conftest import BINARY, ROOT, run

PAGES = [ROOT / "README.md", ROOT / "crates/cli/README.md", *sorted(ROOT.glob("docs/*.md"))]
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")


@functools.cache
def help_of(*command):
    return run(BINARY, *command, "--help").stdout


def commands():
    listed = help_of().split("Commands:\n")[1].split("\n\n")[0]
    return [name for name in re.findall(r"^  (\S+)", listed, re.MULTILINE) if name != "help"]


def test_the_manual_names_every_command_and_flag():
    manual = (ROOT / "docs/commands.md").read_text()
    flags = set(FLAG.findall(manual + (ROOT / "docs/import.md").read_text()))
    assert "apply" in commands()
    for command in commands():
        assert f"`{command}" in manual
        assert set(FLAG.findall(help_of(command))) <= flags, command


def test_every_command_line_in_the_manual_exists():
    pattern = re.compile(r"(?:^\s*|\$ |`)keelwright ([a-z]+)([^`#|>\n]*)", re.MULTILINE)
    lines = [line for page in PAGES for line in pattern.findall(page.read_text())]
    assert len(lines) > 20
    for command, rest in lines:
        assert command in commands()
        assert set(FLAG.findall(rest)) <= set(FLAG.findall(help_of(command))), command + rest


def test_the_workflow_passes_actionlint(tool):
    [workflow] = re.findall(r"```yml\n(.*?)```", (ROOT / "docs/teams.md").read_text(), re.DOTALL)
    run(tool("actionlint"), "-shellcheck", tool("shellcheck"), "-", input=workflow)
