"""The real sops encrypts what a talhelper folder holds, and `import` takes it over."""

import pytest
import yaml

from conftest import run

TALCONFIG = """\
clusterName: home
talosVersion: v1.12.6
kubernetesVersion: v1.34.3
endpoint: https://10.9.0.11:6443
nodes:
  - hostname: one
    ipAddress: 10.9.0.11
    controlPlane: true
    installDisk: /dev/sda
    nodeAnnotations: {example.com/motto: '${MOTTO}'}
"""


@pytest.fixture
def folder(project, tool):
    """A project with no cluster file yet, and the secrets that its talsecret file hides."""
    made = project("hetzner-k3s")
    made.file.unlink()
    (made.folder / "talconfig.yaml").write_text(TALCONFIG)
    key, bundle, variables = (made.folder / name for name in ("key", "talsecret.sops.yaml", "talenv.sops.yaml"))
    run(tool("age-keygen"), "-o", key)
    run(tool("talosctl"), "gen", "secrets", "--output-file", bundle)
    variables.write_text("MOTTO: only-in-the-encrypted-file\n")
    secrets = yaml.safe_load(bundle.read_text())
    recipient = run(tool("age-keygen"), "-y", key).stdout.strip()
    for file in bundle, variables:
        run(tool("sops"), "--encrypt", "--age", recipient, "--in-place", file, env=made.environment)
    assert secrets["trustdinfo"]["token"] not in bundle.read_text()
    made.environment.update(PATH=str(tool("sops").parent), SOPS_AGE_KEY_FILE=str(key))
    return made, secrets


def test_a_running_clusters_secrets_come_through_sops(folder):
    made, secrets = folder
    said = made.run("import", "talhelper", "talconfig.yaml")
    rendered = made.render()
    assert yaml.safe_load((rendered / "talsecret.yaml").read_text()) == secrets
    assert "only-in-the-encrypted-file" in (rendered / "nodes/one/machineconfig.yaml").read_text()

    assert (made.folder / "cluster.secrets.yaml.age").exists()
    assert not (made.folder / "cluster.secrets.yaml").exists()
    assert "only-in-the-encrypted-file" not in made.file.read_text() + said.stdout + said.stderr
    values = yaml.safe_load(made.file.read_text())["secrets"]["values"]
    assert values == {"MOTTO": {"sops": "values.sops.yaml", "key": "MOTTO"}}
    assert "${secrets.MOTTO}" in (made.folder / "patches/one.yaml").read_text()
    assert not list(made.folder.glob("secret-*"))


def test_without_the_key_nothing_is_imported(folder):
    made, _ = folder
    del made.environment["SOPS_AGE_KEY_FILE"]
    made.environment["MOTTO"] = "plain"
    refused = made.run("import", "talhelper", "talconfig.yaml", "--secrets", "talsecret.sops.yaml", check=False)
    assert refused.returncode == 1 and "`sops` cannot decrypt it" in refused.stderr
    assert not made.file.exists()
