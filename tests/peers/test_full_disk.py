"""The lock and the secrets on a real file system that has no space left."""

import errno
import json
import os
import subprocess
from pathlib import Path

import pytest

from conftest import run

KEPT = ["cluster.lock", "cluster.secrets.yaml", "cluster.secrets.yaml.age"]
MOUNT = 'mount -t tmpfs -o size=4m disk "$1" && echo mounted && exec cat'


class Disk:
    """A project on a small file system, which only a mount namespace of its own has."""

    def __init__(self, made, namespace):
        self.made = made
        self.enter = ["nsenter", f"--target={namespace}", "--mount", "env", f"--chdir={made.folder}"]
        self.folder = Path(f"/proc/{namespace}/root{made.folder}")
        (self.folder / "cluster.yaml").write_text(made.file.read_text())

    def run(self, *arguments, check=True):
        return run(*self.enter, self.made.binary, *arguments, check=check, env=self.made.environment)

    def edit(self, old, new):
        file = self.folder / "cluster.yaml"
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))

    def kept(self):
        return {name: (self.folder / name).read_bytes() for name in KEPT if (self.folder / name).exists()}

    def squeeze(self, *arguments):
        """Fills the disk, then frees a block at a time until the command succeeds.

        Gives the kept files as each failure left them, and as they are in the end.
        """
        ballast, space = self.folder / "ballast", os.statvfs(self.folder)
        failures = []
        for blocks in reversed(range(space.f_bavail + 1)):
            with ballast.open("wb") as file:
                file.write(bytes(blocks * space.f_frsize))
            done = self.run(*arguments, check=False)
            assert list(self.folder.rglob(".tmp*")) == []
            if done.returncode == 0:
                break
            assert done.returncode == 1 and "cannot write" in done.stderr, done.stderr
            assert os.strerror(errno.ENOSPC) in done.stderr, done.stderr
            failures.append(self.kept())
        assert done.returncode == 0 and len(failures) > 1
        ballast.unlink()
        return failures, self.kept()


@pytest.fixture
def disk(project):
    made = project("hetzner-k3s")
    command = ["unshare", "--mount", "sh", "-c", MOUNT, "sh", made.folder]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    try:
        holder = subprocess.Popen(command, text=True, **pipes)
    except FileNotFoundError:
        pytest.skip("there is no unshare to make a mount namespace with")
    # The file system lasts until the holder's input is closed.
    with holder:
        if holder.stdout.readline() != "mounted\n":
            pytest.skip(f"no file system can be mounted here: {holder.stderr.read().strip()}")
        yield Disk(made, holder.pid)


def test_a_first_render_keeps_the_secrets_that_it_first_stored(disk):
    failures, after = disk.squeeze("render", "--dir", "out")
    stored = [files.get("cluster.secrets.yaml") for files in failures]
    assert set(stored) == {None, after["cluster.secrets.yaml"]}
    for files in failures:
        lock = json.loads(files.get("cluster.lock", "{}"))
        assert "cluster.secrets.yaml" in files or "secretsFingerprint" not in lock
    assert "secretsFingerprint" in json.loads(after["cluster.lock"])


def test_a_lock_that_cannot_grow_stays_as_it_was(disk):
    disk.run("render", "--dir", "out")
    before = disk.kept()
    disk.edit("count: 2", "count: 40")
    failures, after = disk.squeeze("addresses")
    assert all(files == before for files in failures)
    assert len(after["cluster.lock"]) > len(before["cluster.lock"])
    disk.run("addresses", "--locked")


def test_the_plain_secrets_stay_until_the_encrypted_ones_are_whole(disk, tool, tmp_path):
    disk.run("render", "--dir", "out")
    plain = disk.kept()["cluster.secrets.yaml"]
    key = tmp_path / "key.txt"
    run(tool("age-keygen"), "-o", key)
    recipient = run(tool("age-keygen"), "-y", key).stdout.strip()
    disk.edit("pools:", f"secrets: {{recipients: [{recipient}]}}\npools:")

    failures, after = disk.squeeze("render", "--dir", "out", "--age-identity", key)

    assert "cluster.secrets.yaml" in failures[0] and "cluster.secrets.yaml" not in after
    for files in [*failures, after]:
        copies = [files["cluster.secrets.yaml"]] if "cluster.secrets.yaml" in files else []
        if "cluster.secrets.yaml.age" in files:
            (tmp_path / "stored").write_bytes(files["cluster.secrets.yaml.age"])
            copies.append(run(tool("age"), "--decrypt", "--identity", key, tmp_path / "stored").stdout.encode())
        assert copies and all(copy.endswith(plain) for copy in copies)
        assert json.loads(files["cluster.lock"]) == json.loads(after["cluster.lock"])
