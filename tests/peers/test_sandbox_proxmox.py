"""proxmoxer drives the sandbox, and pycdlib reads the seed disks that Keelwright uploads."""

import base64
import gzip
import io

import pycdlib
import pytest
import yaml
from proxmoxer import ProxmoxAPI, ResourceException
from proxmoxer.tools import Tasks


def connect(served):
    identity, secret = served["variables"]["PROXMOX_VE_API_TOKEN"].split("=")
    user, token = identity.split("!")
    host = served["endpoints"]["proxmox"].removeprefix("https://")
    return ProxmoxAPI(host, user=user, token_name=token, token_value=secret, verify_ssl=served["caFile"])


def finish(api, upid):
    return Tasks.blocking_status(api, upid, polling_interval=0.02)["exitstatus"]


def seed_disk(path, files):
    iso = pycdlib.PyCdlib()
    iso.new(vol_ident="cidata", rock_ridge="1.09")
    for number, (name, text) in enumerate(files.items()):
        iso.add_fp(io.BytesIO(text.encode()), len(text), f"/FILE{number}.;1", rr_name=name)
    iso.write(str(path))
    return path


def test_proxmoxer_builds_and_removes_a_vm(project, tmp_path):
    cluster = project("proxmox-talos")
    with cluster.serve("--sandbox-delay", "100ms") as served:
        api = connect(served)
        assert [node["node"] for node in api.nodes.get()] == ["pve1", "pve2", "pve3"]
        node = api.nodes("pve2")
        storage = node.storage("local")
        download = {"url": "https://images.example.com/os.img", "content": "import", "filename": "os.qcow2"}
        assert finish(api, storage("download-url").post(**download)) == "OK"
        seed = seed_disk(
            tmp_path / "seed.iso", {"user-data": "#cloud-config\n", "meta-data": "local-hostname: guest\n"}
        )
        with seed.open("rb") as file:
            assert finish(api, storage.upload.post(content="iso", filename=file)) == "OK"

        vmid = api.cluster.nextid.get()
        options = {
            "name": "one",
            "net0": "virtio,bridge=vmbr0",
            "ide2": "local:iso/seed.iso,media=cdrom",
            "scsi0": "local-lvm:0,import-from=local:import/os.qcow2",
        }
        assert finish(api, node.qemu.post(vmid=vmid, **options)) == "OK"
        vm = node.qemu(vmid)
        assert finish(api, vm.resize.put(disk="scsi0", size="20G")) == "OK"
        assert "shrinking" in finish(api, vm.resize.put(disk="scsi0", size="10G"))
        assert vm.config.get()["scsi0"] == f"local-lvm:vm-{vmid}-disk-0,size=20G"
        assert finish(api, vm.status.start.post()) == "OK"
        stored = cluster.account("proxmox")["vms"][vmid]
        assert stored["seed"]["host_name"] == "guest"

        with pytest.raises(ResourceException, match="is running - destroy failed"):
            vm.delete()
        assert finish(api, vm.status.stop.post()) == finish(api, vm.delete(purge=1)) == "OK"
        assert [volume["volid"] for volume in storage.content.get(content="iso")] == ["local:iso/seed.iso"]
        assert node.storage("local-lvm").content.get() == []


def test_an_independent_reader_finds_the_cidata_files(project):
    cluster = project("proxmox-talos")
    cluster.run("apply", "--sandbox", "--yes")
    planned = {node["name"]: node["addresses"][0] for node in cluster.json("addresses")["nodes"]}
    volumes = cluster.account("proxmox")["volumes"].values()

    found = set()
    for volume in filter(lambda volume: volume["packed"], volumes):
        iso = pycdlib.PyCdlib()
        iso.open_fp(io.BytesIO(gzip.decompress(base64.b64decode(volume["packed"]))))
        assert iso.pvd.volume_identifier.strip().lower() == b"cidata"
        files = {}
        for name in ("user-data", "meta-data", "network-config"):
            with iso.open_file_from_iso(rr_path=f"/{name}") as file:
                files[name] = file.read().decode()
        name = yaml.safe_load(files["meta-data"])["local-hostname"]
        assert files["user-data"].startswith("#cloud-config")
        assert planned[name] in files["network-config"]
        found.add(name)
    assert found == set(planned)
