"""Ignition's own validator judges what OpenShift's bootstrap machine is given."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest

from conftest import run


@pytest.fixture(scope="module")
def forge(project):
    made = project("azure-openshift")
    made.run("apply", "--sandbox", "--yes", "--until", "bootstrap")
    return made


@pytest.fixture(scope="module")
def pointer(forge):
    # The request log blanks custom data, so it is taken from the simulated account.
    resources = forge.account("azure")["entries"]
    (machine,) = (resource for path, resource in resources.items() if "/virtualmachines/" in path)
    return machine["guest"]["custom_data"]


def test_the_validator_accepts_the_pointer_without_a_warning(tool, pointer):
    verdict = run(tool("ignition-validate"), "-", input=pointer)
    assert verdict.stdout + verdict.stderr == ""


def test_the_validator_reads_the_part_that_matters(tool, pointer):
    broken = pointer.replace("sha512-", "md5-")
    verdict = run(tool("ignition-validate"), "-", input=broken, check=False)
    assert verdict.returncode != 0
    assert "replace.verification.hash" in verdict.stdout + verdict.stderr


def test_the_pointer_holds_only_a_link_that_reads_one_blob_and_expires(forge, pointer):
    config = json.loads(pointer)
    assert list(config) == ["ignition"]
    link = urlsplit(config["ignition"]["config"]["replace"]["source"])
    signature = parse_qs(link.query)
    assert (link.scheme, link.path) == ("https", "/ignition/bootstrap.ign")
    assert (signature["sp"], signature["sr"]) == (["r"], ["b"])
    assert signature["se"]
    signed = [request["body"] for request in forge.requests() if request["path"].endswith("/listServiceSas")]
    assert {body["signedProtocol"] for body in signed} == {"https"}
