"""Ignition's own validator judges what OpenShift's bootstrap machine is given."""

import base64
import json
from urllib.parse import parse_qs, urlsplit

import pytest
from conftest import run


@pytest.fixture(scope="module")
def pointer(project):
    forge = project("azure-openshift")
    forge.run("apply", "--sandbox", "--yes", "--until", "bootstrap")
    machines = [
        request["body"]
        for request in forge.requests()
        if request["method"] == "PUT" and "/virtualMachines/" in request["path"]
    ]
    assert [machine["properties"]["osProfile"]["computerName"].endswith("-bootstrap") for machine in machines] == [True]
    return base64.b64decode(machines[0]["properties"]["osProfile"]["customData"]).decode()


def test_the_validator_accepts_the_pointer_without_a_warning(tool, pointer):
    verdict = run(tool("ignition-validate"), "-", input=pointer)
    assert verdict.stdout + verdict.stderr == ""


def test_the_validator_reads_the_part_that_matters(tool, pointer):
    broken = pointer.replace("sha512-", "md5-")
    assert run(tool("ignition-validate"), "-", input=broken, check=False).returncode != 0


def test_the_pointer_holds_only_a_link_that_reads_one_blob_and_expires(pointer):
    config = json.loads(pointer)
    assert list(config) == ["ignition"]
    link = urlsplit(config["ignition"]["config"]["replace"]["source"])
    signature = parse_qs(link.query)
    assert (link.scheme, link.path) == ("https", "/ignition/bootstrap.ign")
    assert (signature["sp"], signature["sr"], signature["spr"]) == (["r"], ["b"], ["https"])
    assert signature["se"]
