"""The wheel, built from what the Dockerfile is given, holds all that the demo needs."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.outside import ROOT

pytestmark = pytest.mark.xdist_group("wheel")  # So that it is built once.

PACKAGES = ("proxy", "routing_rules", "serializers")


def files_of_packages(folder):
    return {
        path.relative_to(folder)
        for package in PACKAGES
        for path in (folder / package).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    context, site = tmp_path_factory.mktemp("context"), tmp_path_factory.mktemp("site")
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    for path in (path for line in lines if line.startswith("!") for path in ROOT.glob(line[1:])):
        (shutil.copytree if path.is_dir() else shutil.copy)(path, context / path.name)
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel"]
    subprocess.run(build, cwd=context, check=True)
    with zipfile.ZipFile(next(context.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site)
    return site


def test_the_wheel_holds_the_data_files(unpacked):
    shipped = files_of_packages(unpacked)
    assert {".yaml", ".json", ".toml"} <= {path.suffix for path in shipped}
    assert shipped == files_of_packages(ROOT)


def run_from(site, folder, *arguments):
    program = "import proxy.cli; print(proxy.__file__); proxy.cli.main()"
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    source, _, shown = done.stdout.partition("\n")
    assert source.startswith(str(site))
    return shown


def test_the_demo_runs_from_the_wheel_outside_the_checkout(unpacked, tmp_path):
    assert json.loads(run_from(unpacked, tmp_path, "demo", "--json"))["saved_usd"] > 0


def test_the_wheel_writes_out_the_grafana_folder(unpacked, tmp_path):
    def contents(root):
        found = (path for kind in ("json", "y*ml") for path in root.glob(f"grafana/**/*.{kind}"))
        return {path.relative_to(root): path.read_bytes() for path in found}

    run_from(unpacked, tmp_path, "grafana")
    assert len(contents(ROOT)) > 10
    assert contents(tmp_path) == contents(unpacked) == contents(ROOT)
    assert not list(tmp_path.rglob("*.py"))
