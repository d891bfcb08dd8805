"""The release workflow, against actionlint and against where `cargo binstall` will look."""

import os
import re
import tarfile
import tomllib

import pytest
import yaml

from conftest import ROOT, run

WORKFLOW = ROOT / ".github/workflows/release.yml"
BUILD = yaml.safe_load(WORKFLOW.read_text())["jobs"]["build"]
BINSTALL = tomllib.loads((ROOT / "crates/cli/Cargo.toml").read_text())["package"]["metadata"]["binstall"]


def test_the_workflow_passes_actionlint(tool):
    run(tool("actionlint"), "-shellcheck", tool("shellcheck"), WORKFLOW)


@pytest.mark.parametrize("target", [entry["target"] for entry in BUILD["strategy"]["matrix"]["include"]])
def test_binstall_finds_the_binary_in_what_the_workflow_packs(tmp_path, target):
    binary = tmp_path / "target" / target / "dist/keelwright"
    binary.parent.mkdir(parents=True)
    binary.write_text("the program")
    for path in [ROOT / "README.md", *ROOT.glob("LICENSE-*")]:
        (tmp_path / path.name).symlink_to(path)
    [script] = [step["run"] for step in BUILD["steps"] if step.get("name") == "Pack"]
    environment = {"PATH": os.environ["PATH"], "TARGET": target, "GITHUB_REF_NAME": "v1.2.3"}
    run("bash", "-ec", script, cwd=tmp_path, env=environment)
    [archive] = (tmp_path / "archives").iterdir()

    values = {"repo": "REPO", "name": "keelwright", "bin": "keelwright", "version": "1.2.3", "target": target}
    url, member = (re.sub(r"\{ (\S+) \}", lambda m: values[m[1]], BINSTALL[key]) for key in ("pkg-url", "bin-dir"))
    assert url == f"REPO/releases/download/v1.2.3/{archive.name}"
    assert BINSTALL["pkg-fmt"] == "tgz"
    with tarfile.open(archive, "r:gz") as packed:
        assert packed.extractfile(member).read() == b"the program"
