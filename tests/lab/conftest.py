"""Shows the machines' logs beside a failure, since the machines are gone by the time it is read."""

import subprocess

import pytest

pytest.register_assert_rewrite("lab")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    from lab import machines

    report = yield
    if report.failed:
        logs = "journalctl -n 25 -u 'keelwright*' -u 'cloud*' --no-pager; journalctl -n 15 -u kubelet --no-pager"
        for machine in machines():
            command = ["machine", "exec", machine, "sh", "-c", f"({logs}) | cut -c-300"]
            shown = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
            report.sections.append((f"journal of {machine}", shown.stdout + shown.stderr))
    return report
