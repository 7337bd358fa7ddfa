"""The alerts and the dashboard, with a real Prometheus."""

import json
import math
import re
import subprocess

import httpx
import pytest
import yaml

from programs import program
from segue.client import Client
from segue_cli.demo import SLOT, SLOTS
from segue_cli.shoppers import least_trending, simulate, start_trend
from servers import eventually, free_port, serving


@pytest.fixture
def alerts(root):
    [group] = yaml.safe_load((root / "deploy/prometheus/alerts.yml").read_text())["groups"]
    return {rule["alert"]: rule["expr"] for rule in group["rules"]}


@pytest.fixture
def server(bundle, tmp_path):
    """The service as Compose starts it."""
    (slots := tmp_path / "slots.toml").write_text(SLOTS)
    with serving(bundle, "--journal", "--slots", slots, "--deadline-ms", 60_000) as server:
        yield server


@pytest.fixture
def query(root, server, tmp_path):
    """Asks a Prometheus that has the deployed rules, and scrapes the test's service often."""
    folder = root / "deploy/prometheus"
    config = yaml.safe_load((folder / "prometheus.yml").read_text())
    config["global"]["scrape_interval"] = "200ms"
    config["rule_files"] = [str(folder / name) for name in config["rule_files"]]
    [job] = config["scrape_configs"]
    job["static_configs"] = [{"targets": [server.url.removeprefix("http://")]}]
    del job["dns_sd_configs"]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    command = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]

    def query(expression):
        try:
            url = f"http://{address}/api/v1/query"
            reply = httpx.get(url, params={"query": expression}, trust_env=False)
        except httpx.TransportError:
            return []
        assert reply.status_code in (200, 503), reply.text
        found = reply.json()["data"]["result"] if reply.is_success else []
        return [value for row in found if math.isfinite(value := float(row["value"][1]))]

    with subprocess.Popen([*command, f"--web.listen-address={address}"], cwd=tmp_path) as process:
        try:
            eventually(lambda: query('up{job="segue"}') == [1])
            yield query
        finally:
            process.terminate()


def test_every_dashboard_query_and_alert_finds_data(root, server, query, alerts):
    with Client(server.url, timeout=60) as client:
        list(simulate(client, SLOT, shoppers=10, seed=0))
    sent = server.metric("segue_impressions_total", slot=SLOT)
    assert sent > server.metric("segue_referred_events_total") > 0
    eventually(lambda: query('sum(segue_requests_total{route="/recommend"})') == [sent])

    panels = json.loads((root / "deploy/grafana/dashboards/segue.json").read_text())["panels"]
    expressions = [target["expr"] for panel in panels for target in panel["targets"]]
    # A quiet alert gives no data, so it is the series that each one selects that are looked for.
    selectors = re.findall(r"segue_\w+(?:\{.*?\})?", " ".join(alerts.values()))
    assert expressions
    assert selectors
    empty = [e for e in expressions + selectors if not query(e.replace("$__rate_interval", "5m"))]
    assert empty == []


def test_the_demos_trend_climbs_to_the_top(server):
    with Client(server.url, timeout=60) as client:
        places = list(start_trend(client, least_trending(client)))
    assert places == sorted(places, reverse=True)
    assert places[0] > places[-1] == 1


def test_alerts_fire_when_they_should_and_not_before(run):
    run("promtool", "check", "config", "deploy/prometheus/prometheus.yml")
    run("promtool", "test", "rules", "tests/deploy/alerts.test.yml")


def test_every_alert_has_a_test_and_a_remedy(root, alerts):
    assert "SegueDown" in alerts
    for path in ("tests/deploy/alerts.test.yml", "docs/deploying.md"):
        assert set(re.findall(r"Segue[A-Z]\w+", (root / path).read_text())) == set(alerts)
