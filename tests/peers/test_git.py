"""The real git decides whether the secrets would be committed."""

import resource
import subprocess

import pytest

from conftest import run

WARNING = "git does not ignore it"


@pytest.fixture
def checkout(project):
    made = project("hetzner-k3s")
    git(made, "init")
    return made


def git(made, *arguments):
    return run("git", *arguments, cwd=made.folder, env=made.environment).stdout


def test_plain_secrets_are_warned_of_while_git_would_commit_them(checkout):
    assert WARNING not in checkout.run("check").stderr
    assert checkout.run("render", "--dir", "out").stderr.count(WARNING) == 1
    assert checkout.run("render", "--dir", "out").stderr.count(WARNING) == 1

    (checkout.folder / ".gitignore").write_text("*.secrets.yaml\n")
    assert WARNING not in checkout.run("check").stderr
    git(checkout, "add", "--force", "cluster.secrets.yaml")
    assert WARNING in checkout.run("check").stderr


def test_git_ignores_the_rendered_files_that_are_secret_and_no_others(checkout):
    files = checkout.json("render", "--dir", "out")["files"]
    added = git(checkout, "ls-files", "--others", "--exclude-standard", "out").splitlines()
    assert set(added) == {f"out/{file['path']}" for file in files if not file["secret"]} | {"out/.gitignore"}


def test_there_is_no_warning_outside_a_checkout(project):
    made = project("hetzner-k3s")
    made.environment["GIT_CEILING_DIRECTORIES"] = str(made.folder.parent)
    assert WARNING not in made.run("render", "--dir", "out").stderr


def test_git_ignores_secrets_that_a_killed_run_left_half_written(checkout):
    def die_past_two_kibibytes():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048))

    checkout.file.unlink()
    checkout.run("init", "--provider", "hetzner", "--distribution", "k3s")
    command = [checkout.binary, "render", "--dir", "out"]
    options = {"cwd": checkout.folder, "env": checkout.environment, "preexec_fn": die_past_two_kibibytes}
    assert subprocess.run(command, check=False, **options).returncode < 0

    [left] = [file for file in checkout.folder.iterdir() if file.is_file() and "PRIVATE KEY" in file.read_text()]
    assert left.name not in git(checkout, "status", "--porcelain", "--untracked-files=all")
