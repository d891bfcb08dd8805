"""Measures how soon, and in how much memory, oversized files are refused: refusals.py PROGRAM."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

MIB = 1 << 20
ROOM = 16 * MIB - 4096
CLUSTER = """\
version: 1
name: lab
provider: {proxmox: {endpoint: 'https://pve1.example.com:8006', location: pve1}}
distribution: {talos: {version: v1.12.6, kubernetes: v1.34.3, patches: [patch.yaml]}}
network: {cidr: 10.0.0.0/16, gateway: 10.0.0.1}
pools:
  - {name: control, role: controlPlane, count: 1}
"""
TALCONFIG = "clusterName: a\nendpoint: https://10.0.0.1:6443\n"
HETZNER = "masters_pool: {instance_type: cx23, instance_count: 1}\n"
READERS = {
    "cluster.yaml": ["check"],
    "cluster.lock": ["check"],
    "patch.yaml": ["check"],
    "talhelper": ["import", "talhelper", "talhelper", "--dir", "out"],
    "hetzner-k3s": ["import", "hetzner-k3s", "hetzner-k3s", "--dir", "out"],
    "hcloud-k3s": ["import", "hcloud-k3s", "hcloud-k3s", "--dir", "out"],
    "proxmox-talos": ["import", "proxmox-talos", "proxmox-talos", "--dir", "out"],
}


def numbered(pattern: str, count: int) -> str:
    return "".join(pattern.replace("#", str(number)) for number in range(count))


def shapeless() -> Iterator[tuple[str, str]]:
    """What any reader must withstand."""
    yield "17 MiB", " " * (17 * MIB)
    yield "16 MiB of line breaks", "\n" * ROOM + "]"
    yield "16 MiB of carriage returns", "\r" * ROOM + "]"
    yield "16 MiB of comments", "#\n" * (ROOM // 2) + "]"
    yield "16 MiB in 999,000 comments", f"# {'x' * 13}\n" * 999_000 + "]"
    yield "16 MiB of spaces", " " * ROOM + "]"
    yield "16 MiB of words", "a: " + "b " * (ROOM // 2) + "\n]"
    yield "16 MiB of escapes", 'a: "' + "\\n" * (ROOM // 2) + '"\n]'
    yield "16 MiB of text in a block", "a: |\n" + f" {'x' * 14}\n" * 999_000 + "]"
    yield "16 MiB of brackets", "[" * ROOM
    yield "16 MiB of items", "[[" + "1," * (ROOM // 2) + "]]"
    yield "16 MiB of documents", "---\n" * (ROOM // 4) + "]"
    yield "a million keys", "{" + numbered('"k#": 1,', 1_000_000) + '"z": 1}'
    yield "a million anchors", numbered("- &a# x\n", 1_000_000)
    yield "aliases of aliases", "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
    yield "aliases of 8 MiB", f"a: &a {'x' * 8 * MIB}\nb: [{'*a, ' * 20_000}]"


def cases() -> Iterator[tuple[str, str, str]]:
    for file in READERS:
        for name, text in shapeless():
            yield file, name, text
    file = "cluster.yaml"
    yield file, "4 billion nodes", CLUSTER + "  - {name: a, count: 4000000000}"
    yield file, "90,000 listed nodes", CLUSTER + "  - {name: a, nodes: [" + numbered("{name: n#},", 90_000) + "]}"
    yield file, "290,000 empty pools", CLUSTER + "  -\n" * 290_000
    yield file, "290,000 bad names", CLUSTER + "api: {sans: [" + "a b," * 290_000 + "]}"
    yield (
        file,
        "mistakes after 290,000 values",
        CLUSTER + f"api: {{sans: [{'a,' * 290_000}]}}\n" + numbered("k#: 1\n", 99),
    )
    yield (
        file,
        "labels on 9,999 nodes",
        CLUSTER + "  - {name: a, count: 9999, labels: {" + numbered("k#: v,", 9999) + "}}",
    )
    yield (
        "cluster.lock",
        "a million machines",
        '{"version": 1, "machines": {' + numbered('"#":{},', 1_300_000) + '"":{}}}',
    )
    yield (
        "cluster.lock",
        "a million defaults",
        '{"version": 1, "resolved": {' + numbered('"#":"",', 1_300_000) + '"":""}}',
    )
    yield "patch.yaml", "doubling", json.dumps([{"op": "copy", "from": "/machine", "path": "/machine/certSANs/-"}] * 99)
    nodes = TALCONFIG + "nodes: [" + numbered("{hostname: n#},", 12_000) + "]\n"
    yield "talhelper", "12,000 nodes", nodes
    yield "talhelper", "labels on 12,000 nodes", nodes + "worker: {nodeLabels: {" + numbered("k#: v,", 9999) + "}}"
    yield (
        "talhelper",
        "20,000 patches",
        TALCONFIG + "nodes: [{hostname: a}]\npatches: [" + numbered("'a: #',", 20_000) + "]",
    )
    yield "talhelper", "5 million variables", TALCONFIG + "a: " + "$a " * 5_000_000
    yield "hetzner-k3s", "49,000 bad packages", HETZNER + "additional_packages: [" + "a b," * 49_000 + "]"
    yield (
        "hetzner-k3s",
        "15,000 pools",
        HETZNER + "worker_node_pools: [" + numbered("{name: p#, instance_type: a},", 15_000) + "]",
    )
    yield "hcloud-k3s", "125,000 deep items", "a = " + "[" * 30 + "1," * 125_000 + "]" * 30
    yield "hcloud-k3s", "nested calls", "a = " + "f(" * 31 + "," + ")" * 31
    yield "hcloud-k3s", "nested objects", "a = " + "{(" * 15 + "=" + ")}" * 15


def confine() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (2048 * MIB, 2048 * MIB))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


def measure(program: Path, file: str, text: str) -> tuple[int, float, int, str]:
    """The exit status, CPU seconds, peak MiB (never less than this script's own) and first line."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as said:
        for name, content in {"cluster.yaml": CLUSTER, "patch.yaml": "machine: {}", file: text}.items():
            Path(folder, name).write_text(content)
        command = [str(program), *READERS[file]]
        child = subprocess.Popen(command, cwd=folder, env={}, stdout=said, stderr=said, preexec_fn=confine)  # noqa: PLW1509
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        said.seek(0)
        return child.returncode, usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10, said.readline(130).strip()


def main() -> int:
    program, missed = Path(sys.argv[1]).resolve(), 0
    for file, name, text in cases():
        status, seconds, memory, message = measure(program, file, text)
        is_met = status == 1 and seconds <= 1 and memory <= 256
        missed += not is_met
        print(
            f"{'ok' if is_met else 'MISSED':6} {seconds:5.2f} s {memory:4} MiB  {file}, {name}: {message}", flush=True
        )
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
