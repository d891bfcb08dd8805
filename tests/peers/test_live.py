"""The live test's own steps, rehearsed in the sandbox."""

import os
import sys

import pytest

from conftest import BINARY, ROOT, run

ALLOW = "--allow 203.0.113.7"
CLOUDS = {
    "hetzner": ALLOW,
    "azure": f"{ALLOW} --subscription 00000000-0000-0000-0000-000000000000",
    "proxmox": "--endpoint https://pve1.example.com:8006 --location pve1"
    " --cidr 192.0.2.0/24 --gateway 192.0.2.1 --address 192.0.2.50",
}


def live(folder, cloud, *arguments, binary=BINARY):
    environment = {"PATH": os.environ["PATH"], "TMPDIR": str(folder), "KEELWRIGHT_BIN": str(binary)}
    command = [sys.executable, ROOT / "tests/live/run.py", cloud, *CLOUDS[cloud].split(), *arguments]
    return run(*command, check=False, env=environment)


def script(folder, text):
    path = folder / "script"
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("distribution", ["k3s", "kubeadm", "talos"])
@pytest.mark.parametrize("cloud", CLOUDS)
def test_it_passes_and_leaves_no_file(tmp_path, cloud, distribution):
    done = live(tmp_path, cloud, "--sandbox", "--distribution", distribution)
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith(f"PASSED: {distribution} on {cloud}, simulated\n")
    assert list(tmp_path.iterdir()) == []


def test_it_runs_nothing_unless_asked(tmp_path):
    done = live(tmp_path, "hetzner", binary=script(tmp_path, f"touch {tmp_path}/ran"))
    assert done.returncode == 2
    assert not (tmp_path / "ran").exists()


def test_it_destroys_after_a_failure(tmp_path):
    failing = f"""[ "$2" != status ] || exit 1
'{BINARY}' "$@" && '{BINARY}' sandbox list >"{tmp_path}/after-$2" """
    done = live(tmp_path, "hetzner", "--sandbox", binary=script(tmp_path, failing))
    assert done.stderr.endswith("FAILED: `status` exited with 1\n")
    assert "machine" in (tmp_path / "after-apply").read_text()
    assert "live-" not in (tmp_path / "after-destroy").read_text()


def test_it_keeps_the_lock_when_it_cannot_destroy(tmp_path):
    failing = f"""[ "$2" != destroy ] && exec '{BINARY}' "$@" """
    done = live(tmp_path, "hetzner", "--sandbox", binary=script(tmp_path, failing))
    assert done.returncode == 1
    assert "may still be billed" in done.stderr
    assert list(tmp_path.rglob("cluster.lock"))
