"""The real age opens our secrets file, and we open one that it wrote."""

import hashlib

import pytest

from conftest import run


@pytest.fixture
def encrypted(project, tool):
    made = project("hetzner-k3s")
    key = made.folder / "key.txt"
    run(tool("age-keygen"), "-o", key)
    recipient = run(tool("age-keygen"), "-y", key).stdout.strip()
    made.file.write_text(made.file.read_text() + f"secrets: {{recipients: [{recipient}]}}\n")
    made.environment["SOPS_AGE_KEY_FILE"] = str(key)
    return made, key, recipient


def test_secrets_pass_through_age_and_back(tool, encrypted):
    made, key, recipient = encrypted
    authority = made.render() / "pki/server-ca.key"
    before = authority.read_text()
    stored = made.folder / "cluster.secrets.yaml.age"
    assert not (made.folder / "cluster.secrets.yaml").exists()

    plain = run(tool("age"), "--decrypt", "--identity", key, stored).stdout
    assert before.splitlines()[1] in plain

    stored.unlink()
    authority.unlink()
    run(tool("age"), "--encrypt", "--recipient", recipient, "--output", stored, input=plain)
    made.render()
    assert authority.read_text() == before


def test_another_key_opens_nothing_and_changes_nothing(tool, encrypted):
    made, key, _ = encrypted
    made.render()
    stored = made.folder / "cluster.secrets.yaml.age"
    before = stored.read_bytes()
    key.unlink()
    run(tool("age-keygen"), "-o", key)
    refused = made.run("render", "--dir", "again", check=False)
    assert refused.returncode == 1 and "recipient" in refused.stderr
    assert stored.read_bytes() == before


def test_a_backup_is_encrypted_when_the_secrets_are(tool, encrypted):
    made, key, _ = encrypted
    made.file.write_text(made.file.read_text().replace("count: 3", "count: 1").replace("count: 2", "count: 0"))
    made.run("apply", "--sandbox", "--yes")
    made.run("backup", "--sandbox", "backup.age")
    plain = made.folder / "snapshot"
    run(tool("age"), "--decrypt", "--identity", key, "--output", plain, made.folder / "backup.age")
    snapshot = plain.read_bytes()
    assert hashlib.sha256(snapshot[:-32]).digest() == snapshot[-32:]

    restored = made.json("restore", "--sandbox", "--yes", "backup.age")
    assert [change["name"] for change in restored["changes"] if change["losesData"]] == ["etcd"]


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_an_ssh_key_serves_as_recipient_and_as_identity(project, tool, kind):
    made = project("hetzner-k3s")
    key, public, values = (made.folder / name for name in ("id", "id.pub", "values.sops.yaml"))
    run("ssh-keygen", "-q", "-t", kind, "-N", "", "-C", "ada@example.com", "-f", key)
    recipient = public.read_text().strip()
    values.write_text("word: only-for-ada\n")
    run(tool("sops"), "--encrypt", "--age", recipient, "--in-place", values, env=made.environment)
    made.file.write_text(
        made.file.read_text()
        + f"secrets: {{recipients: [{recipient}], values: {{word: {{sops: {values.name}, key: word}}}}}}\n"
        + "registryAuth: {ghcr.io: {username: ada, password: '${secrets.word}'}}\n"
    )
    made.environment.update(PATH=str(tool("sops").parent), SOPS_AGE_KEY_FILE=str(key))
    rendered = made.render()
    assert "only-for-ada" in next(rendered.glob("nodes/*/registries.yaml")).read_text()
    authority, stored = rendered / "pki/server-ca.key", made.folder / "cluster.secrets.yaml.age"
    before = authority.read_text()

    plain = run(tool("age"), "--decrypt", "--identity", key, stored).stdout
    stored.unlink()
    authority.unlink()
    run(tool("age"), "--encrypt", "--recipients-file", public, "--output", stored, input=plain)
    made.render()
    assert authority.read_text() == before

    run("ssh-keygen", "-q", "-p", "-P", "", "-N", "a long phrase", "-f", key)
    refused = made.run("render", "--dir", "again", check=False)
    assert refused.returncode == 1 and "has a passphrase" in refused.stderr
