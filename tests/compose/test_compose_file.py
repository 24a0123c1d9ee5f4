"""What the Compose file and the Dockerfile say."""

import re
import tomllib

from tests.support.serving import ROOT

DOCKERFILE = (ROOT / "Dockerfile").read_text()


def test_every_image_is_pinned_to_a_patch_release(services):
    images = [each["image"] for each in services.values() if "build" not in each]
    images += re.findall(r"^FROM (\S+)", DOCKERFILE, re.MULTILINE)
    assert len(images) == 7
    assert [
        each for each in images if not re.fullmatch(r"(postgres:\d+\.\d+|\S+:\d+\.\d+\.\d+)[-a-z]*", each)
    ] == []


def test_ports_are_on_loopback_and_as_the_manual_lists_them(services):
    ports = [(name, port) for name, each in services.items() for port in each.get("ports", ())]
    assert {port["host_ip"] for _, port in ports} == {"127.0.0.1"}
    manual = (ROOT / "docs/operating.md").read_text()
    rows = re.findall(r"^\| `([\w-]+)` \|.*127\.0\.0\.1:(\d+)", manual, re.M)
    assert sorted(rows) == sorted((name, port["published"]) for name, port in ports)


def test_each_service_has_a_health_check_or_is_a_job_that_another_waits_for(services):
    waits = {
        (name, how["condition"])
        for each in services.values()
        for name, how in each.get("depends_on", {}).items()
    }
    for name, each in services.items():
        assert ("healthcheck" in each) != ((name, "service_completed_successfully") in waits), name
    assert "service_started" not in {condition for _, condition in waits}


def test_only_the_workers_know_the_ledger_and_the_providers(services):
    for setting in ("COUNTERFOIL_LEDGER", "SANDBOX_URL"):
        assert [name for name, each in services.items() if setting in each.get("environment", {})] == [
            "worker-1",
            "worker-2",
        ]


def test_a_worker_has_time_to_drain_before_it_is_killed(services, reference):
    assert float(services["worker-1"]["stop_grace_period"].removesuffix("s")) > reference._drain_seconds


def test_the_image_installs_extras_that_exist_and_does_not_run_as_root():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert (
        {"postgres", "web"}
        <= set(re.search(r'pip install "\.\[(.*?)\]"', DOCKERFILE)[1].split(","))
        <= extras.keys()
    )
    assert re.findall(r"^USER (\S+)", DOCKERFILE, re.MULTILINE) == ["counterfoil"]
