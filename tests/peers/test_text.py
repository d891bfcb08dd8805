"""Nodes read YAML 1.1, in which more words are numbers, dates and line breaks than in Keelwright's 1.2."""

import json

import yaml

WORDS = [
    "no",
    "On",
    "y",
    "null",
    "~",
    "0644",
    "1_000",
    "0x1f",
    "0b11",
    "1e3",
    "1.30",
    "12:30:45",
    "2001-01-01",
    "=",
    "<<",
]
SYNTAX = [
    "a: b",
    "a #b",
    "'a",
    '"a',
    "$(a)",
    " a ",
    "a\n",
    "a\n---\nb",
    "\ta\n b",
    "a\rb",
    "a\x85b",
    "a\u2028b\n",
    "\ufeffa",
    "a\x7f",
]


def test_text_reaches_a_nodes_files_as_it_was_written(project):
    texts = WORDS + SYNTAX
    made = project("hetzner-k3s")
    file = yaml.safe_load(made.file.read_text())
    file["os"] = {"commands": texts}
    file["distribution"]["k3s"]["options"] = {"kubelet-arg": texts}
    made.file.write_text(json.dumps(file))
    node = made.render() / "nodes/shop-worker-01"
    commands = yaml.safe_load((node / "user-data").read_bytes())["runcmd"]
    arguments = yaml.safe_load((node / "k3s.yaml").read_bytes())["kubelet-arg"]
    assert [text for text in texts if text not in commands] == []
    assert [text for text in texts if text not in arguments] == []
