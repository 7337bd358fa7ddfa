"""Compose and Kubernetes files, as their own programs read them, against the real command line."""

import json
import re
from pathlib import Path

import kubernetes_validate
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
def resources(run):
    return list(yaml.safe_load_all(run("kustomize", "build", "deploy/kubernetes")))


@pytest.fixture(scope="module")
def cluster(resources):
    return {resource["kind"]: resource.get("spec", resource) for resource in resources}


def test_each_resource_fits_kubernetes_own_schema(resources):
    assert resources
    for resource in resources:
        kubernetes_validate.validate(resource, "1.33", strict=True)


def test_callers_reach_the_service_through_the_proxy(compose, cluster):
    config = cluster["ConfigMap"]["data"]["nginx.conf"]
    [port], [published] = re.findall(r"listen (\d+);", config), compose["proxy"]["ports"]
    assert (published["target"], "ports" in compose["segue"]) == (int(port), False)
    pod = cluster["Deployment"]["template"]["spec"]
    [[own], [proxys]] = (container["ports"] for container in pod["containers"])
    assert proxys == {
        "name": cluster["Service"]["ports"][0]["targetPort"],
        "containerPort": int(port),
    }
    assert f"server {pod['hostAliases'][0]['hostnames'][0]}:{own['containerPort']} " in config
    assert {"name": cluster["ConfigMap"]["metadata"]["name"]} in [
        v.get("configMap") for v in pod["volumes"]
    ]


def test_compose_publishes_ports_on_localhost_alone(compose):
    ports = [port for service in compose.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_compose_starts_the_gpu_the_loop_and_locust_only_when_asked(compose):
    plain = {name for name, service in compose.items() if "profiles" not in service}
    assert plain == {"train", "segue", "proxy", "redis", "prometheus", "grafana"}


def test_compose_names_only_targets_and_files_that_exist(compose, root):
    stages = re.findall(r"^FROM \S+ AS (\w+)", (root / "Dockerfile").read_text(), re.MULTILINE)
    targets = {s["build"]["target"] for s in compose.values() if "build" in s}
    assert targets == {"train", "cpu", "gpu", "loadtest"} <= set(stages)
    mounts = [mount for service in compose.values() for mount in service.get("volumes", [])]
    assert {Path(mount["source"]).exists() for mount in mounts if mount["type"] == "bind"} == {True}


def test_every_variable_is_one_that_the_service_reads(compose, cluster, root):
    [container, _] = cluster["Deployment"]["template"]["spec"]["containers"]
    serving = (root / "Dockerfile").read_text().partition("AS serving")[2]
    given = {variable["name"] for variable in container["env"]}
    given |= {*compose["segue"]["environment"], *re.findall(r"SEGUE_\w+", serving)}
    assert given <= VARIABLES


def test_pod_is_given_the_time_that_draining_takes(cluster):
    pod = cluster["Deployment"]["template"]["spec"]
    values = {variable["name"]: variable.get("value") for variable in pod["containers"][0]["env"]}
    drain, [_, proxy_waits] = (
        int(values["SEGUE_DRAIN_SECONDS"]),
        pod["containers"][1]["lifecycle"]["preStop"]["exec"]["command"],
    )
    assert int(proxy_waits) < drain < pod["terminationGracePeriodSeconds"] - GRACE_SECONDS


def test_probes_ask_for_routes_that_answer(cluster, server):
    [container, _] = cluster["Deployment"]["template"]["spec"]["containers"]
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
    url = parse(*compose["shoppers"]["command"])["url"]
    assert url == f"http://segue:{ServeSettings.model_fields['port'].default}"
