import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from http.client import HTTPConnection

import pytest
from click.testing import CliRunner

from proxy.cli import main


def run(*arguments, env=None):
    return CliRunner().invoke(main, list(map(str, arguments)), env=env)


def booked_requests(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=10)
    connection.request("GET", "/metrics")
    series = connection.getresponse().read().decode()
    connection.close()
    return sum(map(float, re.findall(r"^tokenthrift_requests_total\S* (\S+)", series, re.M)))


def test_prints_the_bill_says_it_is_simulated_and_leaves_the_real_books_alone(tmp_path):
    result = run("demo", env={"TOKENTHRIFT_DATA_DIR": str(tmp_path)})
    assert result.exit_code == 0, result.output
    for words in ("Without the gateway", "cache markers", "routing", "This is simulated"):
        assert words in result.stdout
    ending = result.stdout.splitlines()[-4:]
    assert "  tokenthrift run -- claude" in ending
    assert ending[-1] == "  export ANTHROPIC_BASE_URL=http://127.0.0.1:8787"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("rules", ["lossless", "balanced"])
def test_the_ledger_agrees_with_both_simulators(tmp_path, rules):
    shown = json.loads(run("demo", "--json", "--rules", rules, "--data-dir", tmp_path).stdout)
    bills = shown["simulator"]
    assert (shown["simulated"], shown["rules"]) == (True, rules)
    assert shown["actual_usd"] == pytest.approx(bills["with_gateway_usd"], rel=1e-9)
    assert shown["baseline_usd"] == pytest.approx(bills["without_gateway_usd"], rel=0.03)
    assert bills["with_gateway_usd"] < bills["without_gateway_usd"]
    assert sum(shown["by_lever"].values()) == pytest.approx(shown["saved_usd"])
    kept = json.loads(run("report", "--json", "--data-dir", tmp_path).stdout)
    assert kept["actual_usd"] == shown["actual_usd"]


def test_observing_changes_nothing():
    shown = json.loads(run("demo", "--json", "--rules", "observe").stdout)
    assert shown["simulator"]["with_gateway_usd"] == shown["simulator"]["without_gateway_usd"]
    assert shown["saved_usd"] == 0


def test_refuses_a_folder_that_is_in_use(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    result = run("demo", "--data-dir", tmp_path)
    assert result.exit_code == 1
    assert "is not empty" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_taken_port_or_bad_rules_are_named_and_leave_the_folder_empty(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"127.0.0.1:{port}" in run("demo", "--port", port, "--data-dir", tmp_path).stderr
    assert "thrifty" in run("demo", "--rules", "thrifty", "--data-dir", tmp_path).stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_keep_goes_on_serving_new_traffic_and_cleans_up_on_ctrl_c(tmp_path):
    command = [sys.executable, "-m", "proxy", "demo", "--keep", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    env = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, env=env, text=True, **pipes) as demo:
        try:
            announced = next(line for line in demo.stderr if "http://" in line)
            port = int(re.search(r"127\.0\.0\.1:(\d+)", announced)[1])
            before, deadline = booked_requests(port), time.monotonic() + 60
            while booked_requests(port) == before:
                assert time.monotonic() < deadline
                time.sleep(0.2)
            assert list(tmp_path.iterdir())
            demo.send_signal(signal.SIGINT)
            out, err = demo.communicate(timeout=60)
        finally:
            demo.kill()
    assert (demo.returncode, err) == (0, "")
    assert json.loads(out)["simulated"]
    assert list(tmp_path.iterdir()) == []
