"""Compose and Kubernetes files, as their own programs read them, against the real command line."""

import json
import re
from pathlib import Path

import pytest
import typer
import yaml

from segue_cli import app
from segue_service.process.server import GRACE_SECONDS
from segue_service.settings import ServeSettings

VARIABLES = {f"SEGUE_{name.upper()}" for name in ServeSettings.model_fields}


@pytest.fixture(scope="module")
def compose(run):
    return json.loads(run("docker-compose", "--profile", "*", "config", "--format", "json"))[
        "services"
    ]


@pytest.fixture(scope="module")
def cluster(run):
    built = yaml.safe_load_all(run("kustomize", "build", "deploy/kubernetes"))
    return {resource["kind"]: resource["spec"] for resource in built}


def test_compose_publishes_ports_on_localhost_alone(compose):
    ports = [port for service in compose.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_compose_starts_the_gpu_the_loop_and_locust_only_when_asked(compose):
    plain = {name for name, service in compose.items() if "profiles" not in service}
    assert plain == {"train", "segue", "redis", "prometheus", "grafana"}


def test_compose_names_only_targets_and_files_that_exist(compose, root):
    stages = re.findall(r"^FROM \S+ AS (\w+)", (root / "Dockerfile").read_text(), re.MULTILINE)
    targets = {s["build"]["target"] for s in compose.values() if "build" in s}
    assert targets == {"train", "cpu", "gpu", "loadtest"} <= set(stages)
    mounts = [mount for service in compose.values() for mount in service.get("volumes", [])]
    assert {Path(mount["source"]).exists() for mount in mounts if mount["type"] == "bind"} == {True}


def test_every_variable_is_one_that_the_service_reads(compose, cluster, root):
    [container] = cluster["Deployment"]["template"]["spec"]["containers"]
    serving = (root / "Dockerfile").read_text().partition("AS serving")[2]
    given = {variable["name"] for variable in container["env"]}
    given |= {*compose["segue"]["environment"], *re.findall(r"SEGUE_\w+", serving)}
    assert given <= VARIABLES


def test_pod_is_given_the_time_that_draining_takes(cluster):
    pod = cluster["Deployment"]["template"]["spec"]
    values = {variable["name"]: variable.get("value") for variable in pod["containers"][0]["env"]}
    assert pod["terminationGracePeriodSeconds"] > int(values["SEGUE_DRAIN_SECONDS"]) + GRACE_SECONDS


def test_probes_ask_for_routes_that_answer(cluster, server):
    [container] = cluster["Deployment"]["template"]["spec"]["containers"]
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert server.http.get(container[probe]["httpGet"]["path"]).status_code == 200


def parse(name, *arguments):
    return typer.main.get_command(app).commands[name].make_context(name, [*arguments]).params


def test_the_nightly_job_trains_on_the_folder_that_it_exports(cluster):
    pod = cluster["CronJob"]["jobTemplate"]["spec"]["template"]["spec"]
    [export], [train] = pod["initContainers"], pod["containers"]
    for container in (export, train):
        out = Path(parse(*container["args"])["out"])
        assert any(out.is_relative_to(mount["mountPath"]) for mount in container["volumeMounts"])
    assert parse(*export["args"])["out"] in train["args"]


def test_compose_sends_its_shoppers_to_its_service(compose):
    [port] = compose["segue"]["ports"]
    assert parse(*compose["shoppers"]["command"])["url"] == f"http://segue:{port['target']}"
