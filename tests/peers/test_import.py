"""Imports of other people's real files, judged by `check` and by the real talosctl."""

import os
import re
from pathlib import Path

import pytest

from conftest import run

CORPUS = Path(os.environ["KEELWRIGHT_CORPUS"]).resolve() if os.environ.get("KEELWRIGHT_CORPUS") else None
NO_CORPUS = [pytest.param(None, marks=pytest.mark.skip(reason="KEELWRIGHT_CORPUS is not set"))]


def sources(pattern):
    if CORPUS is None:
        return NO_CORPUS
    found = sorted(CORPUS.glob(pattern))
    assert found, f"nothing in {CORPUS} matches {pattern}"
    return [pytest.param(path, id=str(path.relative_to(CORPUS))) for path in found]


def imported(project, source_format, source):
    """Imports a file, supplying each variable that it says it lacks."""
    made = project("hetzner-k3s")
    made.file.unlink()
    first = made.run("import", source_format, source, "--dir", ".", check=False)
    if raised := re.search(r"until you raise \S+ from (\S+), as to (\S+)", first.stderr):
        made.file.write_text(made.file.read_text().replace(*raised.groups()))
    if first.returncode != 0:
        lacking = re.findall(r"the variable `(\w+)` is not set", first.stderr)
        assert lacking, first.stderr
        assert not list(made.folder.iterdir())
        made.environment.update(dict.fromkeys(lacking, "stand-in-value"))
        made.run("import", source_format, source, "--dir", ".")
    assert made.json("check")["valid"]
    assert "stand-in-value" not in made.file.read_text()
    return made


def minor(text):
    return int(re.search(r"v1\.(\d+)\.", text).group(1))


@pytest.mark.parametrize("source", sources("hetzner-k3s/*.yaml"))
def test_hetzner_k3s_files_import_and_render(project, source):
    made = imported(project, "hetzner-k3s", source)
    assert list(made.render().glob("nodes/*/k3s.yaml"))
    autoscaled = re.findall(r"^ +autoscaling:\s+enabled: true", source.read_text(), re.MULTILINE)
    assert made.file.read_text().count(" autoscale:") == len(autoscaled)


@pytest.mark.parametrize("source", sources("talhelper/*/talconfig.yaml"))
def test_talconfigs_import(project, source):
    made = imported(project, "talhelper", source)
    hostnames = re.findall(r"^\s*- hostname: \"?([\w.-]+)", source.read_text(), re.MULTILINE)
    assert sorted(node["name"] for node in made.json("addresses")["nodes"]) == sorted(hostnames)


@pytest.mark.parametrize("source", sources("talhelper/*/talconfig.yaml"))
def test_talosctl_accepts_imported_nodes(project, tool, source):
    made = imported(project, "talhelper", source)
    wanted = minor(made.file.read_text())
    if not 10 <= wanted <= minor(run(tool("talosctl"), "version", "--client").stdout):
        pytest.skip(f"Talos 1.{wanted} is not known to both Keelwright and this talosctl")
    configs = list(made.render().glob("nodes/*/machineconfig.yaml"))
    assert configs
    for config in configs:
        run(tool("talosctl"), "validate", "--mode", "metal", "--config", config)
