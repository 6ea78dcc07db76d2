"""The dashboards, the Prometheus rules and the compose file, without running a server."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import PurePosixPath

from ruamel.yaml import YAML

from proxy.server.access.settings import ADMIN_TOKEN, Access
from routing_rules.providers import Secret
from tests.support.outside import ROOT, program
from tests.support.prometheus import FEWER_COLLECTIONS

GRAFANA = ROOT / "grafana"


def loaded(name):
    return YAML(typ="safe").load(GRAFANA / name)


def dashboards_in(folder):
    return {path.name: json.loads(path.read_text()) for path in folder.glob("*.json")}


def promtool(*arguments):
    command = [program("promtool"), *arguments]
    folder, env = GRAFANA / "prometheus", os.environ | FEWER_COLLECTIONS
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_committed_dashboards_are_current(tmp_path):
    subprocess.run([sys.executable, "-m", "grafana.generator", tmp_path], cwd=ROOT, check=True)
    generated = dashboards_in(tmp_path)
    assert len(generated) == 5
    assert dashboards_in(GRAFANA / "dashboards") == generated, "run python -m grafana.generator"


def test_panels_tile_the_grid_and_have_their_own_titles():
    titles = []
    for dashboard in dashboards_in(GRAFANA / "dashboards").values():
        first, *others = (panel["title"] for panel in dashboard["panels"])
        assert first == "Totals"
        titles += others
        cells = [
            (at["y"] + y, at["x"] + x)
            for at in (panel["gridPos"] for panel in dashboard["panels"])
            for y in range(at["h"])
            for x in range(at["w"])
        ]
        assert sorted(cells) == [divmod(cell, 24) for cell in range(len(cells))]
    assert len(set(titles)) == len(titles)


def test_prometheus_configuration_is_valid(tmp_path):
    settings = loaded("prometheus/prometheus.yml")
    settings["rule_files"] = [str(GRAFANA / "prometheus" / n) for n in settings["rule_files"]]
    settings["scrape_configs"][0]["authorization"]["credentials_file"] = __file__  # It must exist.
    (tmp_path / "prometheus.yml").write_text(json.dumps(settings))
    promtool("check", "config", tmp_path / "prometheus.yml")


def test_compose_gives_the_gateway_and_prometheus_the_same_token(monkeypatch):
    compose, (job,) = loaded("compose.yaml"), loaded("prometheus/prometheus.yml")["scrape_configs"]
    (secret,) = compose["services"]["prometheus"]["secrets"]
    variable = compose["secrets"][secret]["environment"]
    environment = compose["services"]["gateway"]["environment"]
    assert job["authorization"] == {"credentials_file": f"/run/secrets/{secret}"}
    assert environment[ADMIN_TOKEN].startswith(f"${{{variable}:?")

    monkeypatch.setenv(variable, "0123456789abcdef")
    mode = environment["TOKENTHRIFT_ACCESS"].partition(":-")[2].removesuffix("}")
    Access(mode, admin_token=Secret(env=variable)).check("0.0.0.0")


def test_rules_pass_their_cases():
    promtool("test", "rules", *sorted((ROOT / "tests" / "grafana").glob("*.yml")))


def test_every_alert_has_a_firing_and_a_silent_case():
    alerts = {rule["alert"] for rule in loaded("prometheus/alerts.yml")["groups"][0]["rules"]}
    cases = {
        (case["alertname"], bool(case.get("exp_alerts")))
        for test in loaded("../tests/grafana/alert_cases.yml")["tests"]
        for case in test["alert_rule_test"]
    }
    assert cases == {(alert, fires) for alert in alerts for fires in (True, False)}


def test_the_image_has_every_extra_that_a_gateway_can_use():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (extras,) = re.findall(r"pip install .*/source\[(.+)\]", (ROOT / "Dockerfile").read_text())
    assert set(extras.split(",")) == project["optional-dependencies"].keys() - {"train"}


def test_compose_publishes_on_loopback_only():
    for service in loaded("compose.yaml")["services"].values():
        assert [port.split(":")[0] for port in service["ports"]] == ["127.0.0.1"]


def test_compose_services_find_each_other_and_their_files():
    services = loaded("compose.yaml")["services"]
    addresses = {name: f"{name}:{it['ports'][0].split(':')[2]}" for name, it in services.items()}
    (job,) = loaded("prometheus/prometheus.yml")["scrape_configs"]
    (source,) = loaded("provisioning/datasources/prometheus.yml")["datasources"]
    assert job["static_configs"] == [{"targets": [addresses["gateway"]]}]
    assert source["url"] == f"http://{addresses['prometheus']}"

    mounts = {
        inside: GRAFANA / outside
        for service in services.values()
        for outside, inside, *_ in (volume.split(":") for volume in service["volumes"])
        if outside.startswith(".")
    }
    assert all(folder.is_dir() for folder in mounts.values())
    (provider,) = loaded("provisioning/dashboards/tokenthrift.yml")["providers"]
    assert mounts[provider["options"]["path"]] == GRAFANA / "dashboards"
    settings = services["grafana"]["environment"]
    home = PurePosixPath(settings["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert (mounts[str(home.parent)] / home.name).is_file()
