"""Fixtures shared by all peers tests. Start them with tests/peers/run."""

import contextlib
import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = Path(os.environ.get("KEELWRIGHT_TOOLS", ROOT / "target/tools"))
BINARY = Path(os.environ.get("KEELWRIGHT_BIN", ROOT / "target/debug/keelwright"))
TIMEOUT = 600


def run(*command: object, check: bool = True, **options: Any) -> subprocess.CompletedProcess[str]:
    """Runs a program and captures its text. With `check`, a failure fails the test with that text."""
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, timeout=TIMEOUT, check=False, **options)
    if check and done.returncode != 0:
        pytest.fail(f"{' '.join(words)} exited with {done.returncode}\n{done.stdout}\n{done.stderr}")
    return done


class Project:
    """A folder of its own with a cluster.yaml, and the binary under test."""

    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary = binary
        self.folder = folder
        self.file = folder / "cluster.yaml"
        # No credential, proxy or agent of whoever runs the tests reaches the binary.
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}

    def run(self, *arguments: object, check: bool = True) -> subprocess.CompletedProcess[str]:
        return run(self.binary, *arguments, check=check, cwd=self.folder, env=self.environment)

    def json(self, *arguments: object) -> Any:
        return json.loads(self.run(*arguments, "-o", "json").stdout)

    def render(self) -> Path:
        """Renders every file, and gives the folder that holds them."""
        self.run("render", "--dir", "rendered")
        return self.folder / "rendered"

    def sandbox_file(self, name: str) -> Path:
        return next((self.folder / ".keelwright").rglob(name))

    def account(self, name: str) -> dict[str, Any]:
        """What the sandbox has stored of a cloud: its document, with the changes since it was written."""
        account: dict[str, Any] = json.loads(self.sandbox_file("accounts.json").read_text()).get(name, {})
        for line in self.sandbox_file("accounts.jsonl").read_text().splitlines():
            for table, changes in dict(json.loads(line)[1])[name]:
                account[table] = {key: row for key, row in (account.get(table, {}) | changes).items() if row}
        return account

    def requests(self) -> list[dict[str, Any]]:
        """Every request that the sandbox's services have had."""
        return [json.loads(line) for line in self.sandbox_file("requests.jsonl").read_text().splitlines()]

    @contextlib.contextmanager
    def serve(self, *arguments: str) -> Iterator[dict[str, Any]]:
        """Serves the sandbox, and gives its `proxy`, `caFile`, `endpoints` and `variables`."""
        command = [str(self.binary), "sandbox", "serve", "-o", "json", *arguments]
        with subprocess.Popen(
            command, cwd=self.folder, env=self.environment, stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                assert server.stdout
                yield json.loads(server.stdout.readline())
            finally:
                server.terminate()


@pytest.fixture(scope="session")
def tool() -> Callable[[str], Path]:
    """Finds an outside program by name. A missing one fails the test."""
    folders = os.pathsep.join(str(TOOLS / source / "bin") for source in ("conda", "debian", "venv"))

    def find(name: str) -> Path:
        path = shutil.which(name, path=folders)
        if path is None:
            pytest.fail(f"{name} is not in {TOOLS}: run tests/peers/run")
        return Path(path)

    return find


@pytest.fixture(scope="session")
def contracts() -> Path:
    """The folder with the clouds' API definitions."""
    folder = os.environ.get("KEELWRIGHT_CONTRACTS")
    if not folder:
        pytest.skip("KEELWRIGHT_CONTRACTS is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def project(tmp_path_factory: pytest.TempPathFactory) -> Callable[[str], Project]:
    """Makes a project from a cluster file's text, or from the name of one in examples/."""

    def make(source: str) -> Project:
        made = Project(BINARY, tmp_path_factory.mktemp("project"))
        made.file.write_text(source if "\n" in source else (ROOT / "examples" / f"{source}.yaml").read_text())
        return made

    return make
