"""`tokenthrift grafana`. tests/demo/test_wheel.py runs it from a built wheel."""

from click.testing import CliRunner

from proxy.cli import main


def write_out(*arguments):
    return CliRunner().invoke(main, ["grafana", *map(str, arguments)])


def test_an_edited_file_is_kept_until_forced(tmp_path):
    alerts, compose = tmp_path / "prometheus" / "alerts.yml", tmp_path / "compose.yaml"
    assert write_out(tmp_path).exit_code == write_out(tmp_path).exit_code == 0
    shipped = alerts.read_bytes()
    alerts.write_text("mine")
    compose.unlink()

    again = write_out(tmp_path)
    assert again.exit_code == 1
    assert str(alerts) in again.stderr
    assert "--force" in again.stderr
    assert alerts.read_text() == "mine"
    assert compose.exists()

    assert write_out(tmp_path, "--force").exit_code == 0
    assert alerts.read_bytes() == shipped


def test_a_file_in_the_way_is_named(tmp_path):
    (tmp_path / "dashboards").write_text("mine")
    done = write_out(tmp_path, "--force")
    assert done.exit_code == 1
    assert f"cannot write {tmp_path / 'dashboards'}" in done.stderr
