"""What an OOM alert holds in each sink, and when it is sent."""

import json

import pytest
from google.protobuf.json_format import Parse
from msgspec.structs import replace
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from collector.alerts.details import details_of
from collector.alerts.sample_message import sample_messages
from collector.incidents.model.evictor import Evictor
from collector.observations import LogTail
from tests.alerts.conftest import every_sink, setup_of, sink
from tests.support import replicas as r
from tests.support.crowds import owned_by
from tests.support.incidents import incident, revised
from tests.support.objects import MI, at, node, sample, seen
from tests.support.receivers import as_pagerduty, as_slack
from tests.support.replicas import Watched

WEB = r.deployment()
LOG = "starting\nDB_PASSWORD=hunter2hunter2\n\x1b[2Jloading <!channel> the cache\n"


@pytest.fixture
def database(tmp_path):
    return str(tmp_path / "inquest.db")


def killed_after_a_change():
    old = r.ready("old", r.deployment("5c6f7b8d9c"), -9000, limit="200Mi")
    run = Watched(node(), r.replica_set(2), old, r.ready("api", WEB))
    return run.add(sample(-10, used=97 * MI), seen(r.oom_killed("api", WEB, 0), 1))


def log(text=LOG, run=0, **more):
    return LogTail(at(2), "uid-api", "main", text, f"containerd://{run}", **more)


def body_for(kind, message):
    (configured,) = setup_of(sink(kind)).sinks.values()
    return configured.render([message], at(3)).body


async def opened(planner, kind, bundle, **settings):
    await planner.start(sink(kind, **settings)).commit(bundle)
    return planner.messages[0][1]


@every_sink
async def test_an_oom_alert_has_what_is_needed_to_act(kind, planner):
    bundle = replace(killed_after_a_change().add(log()).only, team="payments")
    body = body_for(kind, await opened(planner, kind, bundle)).decode()
    as_text = ("100Mi", "97Mi", "1 of 2 replicas")
    as_numbers = (str(100 * MI), str(97 * MI), "fewest_ready")
    common = ("the cache", "limit of main from 200Mi to 100Mi", "payments", f"inquest.example/incidents/{bundle.id}")
    assert [
        text for text in (*common, *(as_numbers if kind in ("webhook", "otlp") else as_text)) if text not in body
    ] == []
    assert [text for text in ("hunter2", "\\u001b", "<!channel>" if kind == "slack" else "\x1b") if text in body] == []
    if kind == "otlp":
        Parse(body, ExportLogsServiceRequest())


async def test_the_webhooks_details_are_typed(planner):
    message = await opened(planner, "webhook", killed_after_a_change().add(log()).only, log_lines=1)
    details = json.loads(body_for("webhook", message))["data"]["details"]
    assert (details["memory_limit"], details["peak_memory"]) == (100 * MI, 97 * MI)
    assert (details["impact"]["fewest_ready"], details["impact"]["desired"], details["impact"]["until"]) == (1, 2, None)
    assert details["log_lines"] == ["\\x1b[2Jloading <!channel> the cache"]
    assert details["change"]["changes"] == ["memory limit of main from 200Mi to 100Mi"]
    assert not details["change"]["began_the_kills"]


@every_sink
@pytest.mark.parametrize("character", ["&", "\N{PILE OF POO}", "\x00"])
def test_a_huge_log_fits_the_receivers_limits_and_keeps_its_end(kind, character):
    bundle = killed_after_a_change().add(log()).only
    bundle.evidence.logs[0] = replace(bundle.evidence.logs[0], text=f"{character * 5000}\n" * 100 + "the end")
    body = body_for(kind, replace(sample_messages("test", at(0))[0], details=details_of(bundle)))
    assert (b"the end" in body, len(body) < 16_000) == (True, True)
    if check := {"slack": as_slack, "pagerduty": as_pagerduty}.get(kind):
        assert check(body) in (202, (200, {}, b"ok"))


def test_the_log_of_an_earlier_run_is_not_sent_as_the_last():
    run = killed_after_a_change().add(log(), seen(r.oom_killed("api", WEB, 200, run=1), 201))
    assert details_of(run.only).log_lines == ()


@pytest.mark.parametrize(("tail", "lines"), [(log(), 3), (log("", missing="the kubelet is down"), 0)])
async def test_an_alert_waits_for_the_log_or_for_news_that_there_is_none(planner, tail, lines):
    run = killed_after_a_change()
    assert await planner.start(sink("webhook"), has_logs=True).commit(run.only) == []
    assert await planner.commit(run.add(tail).only) == ["opened api"]
    assert len(planner.messages[0][1].details.log_lines) == lines


@pytest.mark.parametrize("evictor", [Evictor(kind="user", source="audit_log", user="alice"), None])
async def test_an_evictions_alert_waits_up_to_3_seconds_for_the_evictor(planner, evictor):
    planner.start(sink("webhook"), routes=[{"match": {"cause": "api_eviction"}}])
    eviction = incident("api", 0, None, cause="api_eviction")
    assert await planner.commit(eviction) + await planner.until(2) == []
    sent = await planner.commit(revised(eviction, evictor=evictor)), await planner.until(3)
    assert sent == ((["opened api"], []) if evictor else ([], ["opened api"]))
    assert planner.messages[0][1].incident.evictor == evictor


async def test_an_alert_waits_3_seconds_at_most_and_not_at_all_in_a_sink_without_logs(planner):
    planner.start(sink("webhook"), sink("webhook", name="no-logs", log_lines=0), has_logs=True)
    run = killed_after_a_change()
    assert await planner.commit(run.only) + await planner.until(2) == ["opened api"]
    assert await planner.until(3) == ["opened api"]
    await planner.commit(run.add(log(), seen(r.replica_set(2), 4, "DELETED")).until(2000).only)
    assert [(name, len(message.details.log_lines)) for name, message in planner.messages if message.kind.is_final] == [
        ("webhook", 3),
        ("no-logs", 0),
    ]


@pytest.mark.parametrize(("is_replaced", "title"), [(True, "Resolved: "), (False, "Closed, not back: ")])
async def test_a_preempted_job_is_called_resolved_only_if_it_runs_again(planner, is_replaced, title):
    job = owned_by("train", "Job")
    run = Watched(r.ready("a", job)).add(*r.preempted("a", job)).until(60)
    assert await planner.start(sink("slack")).commit(run.only) == ["opened a"]
    if is_replaced:
        run.add(seen(r.ready("b", job, 100), 100))
    assert await planner.commit(run.until(2000).only) == ["resolved a"]
    assert json.loads(body_for("slack", planner.messages[-1][1]))["text"].startswith(title)
