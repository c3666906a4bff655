import json
import re
import signal
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import pytest
import yaml
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from lab import churn
from lab.cluster import container, node, pod, pod_path, wait
from tests.support.alertmanager import running_alertmanager
from tests.support.commands import inquest
from tests.support.lab import ROOT
from tests.support.prometheus import get, running_prometheus
from tests.support.receivers import receiving

MONITORING = ROOT / "deploy/monitoring"


def alerted_pods(receiver):
    return sorted(event["data"]["pod"]["name"] for event in receiver.taken if event["type"].endswith(".opened"))


def test_40_kills_while_the_webhook_is_down_arrive_after_a_kill_9_and_an_old_one_does_not(k, daemon, database):
    churn.fill(k, 41)
    churn.oom_kill(k, 40)
    time.sleep(1)  # Timestamps are whole seconds, so a kill is old only if it is from an earlier second.
    with receiving(lambda body: 503) as receiver:
        flags = ("--webhook", receiver.url, "--kubelet", "off")
        first = daemon(*flags, database=database).ready()
        churn.in_parallel(lambda number: churn.oom_kill(k, number), range(40))
        wait(lambda: len(first.incidents()) == 41 and receiver.requests, 60, "the kills")
        # An alert waits a moment for its container's log.
        wait(lambda: json.loads(first.get("/api/v1/alerts")[1])["sinks"][0]["pending"] == 40, 60, "the alerts")
        for source in (("--database", database), ("--server", first.url)):
            (backlog,) = json.loads(inquest("alerts", "status", "-o", "json", *source).stdout)["sinks"]
            assert (backlog["pending"], backlog["last_error"]) == (40, "HTTP 503")
        first.stop(signal.SIGKILL)
        receiver.answer = lambda body: 200
        second = daemon(*flags, database=database)
        wait(lambda: len(receiver.taken) >= 40, 60, "all 40")
        assert second.ready().stop() == 0
    assert alerted_pods(receiver) == sorted(f"app-{number}" for number in range(40))
    assert {request.json["id"] for request in receiver.requests} == {event["id"] for event in receiver.taken}
    assert inquest("alerts", "status", "--database", database).stdout.startswith("Nothing is pending")


@pytest.mark.slow(seconds=70)
def test_real_alertmanagers_notify_keep_firing_and_resolve_even_one_added_later(k, daemon, tmp_path):
    k.create(node("small", {"cpu": "1", "memory": "1Gi"}))
    k.create(pod(churn.ref(0), nodeName="small"))
    with (
        receiving() as receiver,
        running_alertmanager(tmp_path / "a", receiver.url) as one,
        running_alertmanager(tmp_path / "b", receiver.url) as other,
    ):
        sink = {"type": "alertmanager", "urls": [one], "min_firing": "5s"}
        routes = [{"match": {"cause": "unschedulable"}, "after": "2s"}]
        (tmp_path / "config").write_text(json.dumps({"alerts": {"sinks": [sink], "routes": routes}}))
        running = daemon("--config", tmp_path / "config", "--kubelet", "off").ready()
        churn.oom_kill(k, 0)
        k.create(pod("load/large", container(requests={"cpu": "8"})))

        def notified(status):
            return sorted(event["commonLabels"]["alertname"] for event in receiver.taken if event["status"] == status)

        def ends():
            return [datetime.fromisoformat(alert["endsAt"]) for alert in json.loads(get(f"{other}/api/v2/alerts"))]

        wait(lambda: len(notified("firing")) == 2, 60, "the first replica's notifications")
        sink["urls"].append(other)
        (tmp_path / "config").write_text(json.dumps({"alerts": {"sinks": [sink], "routes": routes}}))
        running.process.send_signal(signal.SIGHUP)
        both_from_both = ["InquestContainerOOM"] * 2 + ["InquestSchedulerRejection"] * 2
        wait(lambda: notified("firing") == both_from_both, 60, "the new replica's notifications")
        before = max(ends())
        assert before > datetime.now(UTC) + timedelta(minutes=3)
        wait(lambda: min(ends()) > before, 90, "the alerts to be sent again")
        assert (len(ends()), notified("resolved")) == (2, [])
        for ref in (churn.ref(0), "load/large"):
            k.call("DELETE", pod_path(ref), {"gracePeriodSeconds": 0})
        wait(lambda: notified("resolved") == both_from_both, 60, "the resolutions")


def test_sighup_applies_a_valid_configuration_and_ignores_an_invalid_one(k, daemon, tmp_path):
    churn.fill(k, 3)
    config = tmp_path / "config"
    with receiving() as old, receiving(lambda body: 404) as new:
        config.write_text(f"alerts: {{sinks: [{{type: webhook, url: '{old.url}'}}]}}")
        running = daemon("--config", config, "--kubelet", "off", "--log-format", "json").ready()
        config.write_text("alerts: {routes: [{severity: dire}]}")
        running.process.send_signal(signal.SIGHUP)
        wait(lambda: "alerts.routes[0].severity" in running.log, 30, "the refusal")
        assert "inquest_config_valid 0.0" in running.get("/metrics")[1]
        churn.oom_kill(k, 0)
        wait(lambda: old.taken, 30, "the old sink")

        config.write_text(f"alerts: {{sinks: [{{type: webhook, url: '{new.url}'}}]}}")
        running.process.send_signal(signal.SIGHUP)
        wait(lambda: "configuration reloaded" in running.log, 30, "the reload")
        churn.oom_kill(k, 1)
        wait(lambda: '"dead":1' in running.get("/api/v1/alerts")[1], 30, "a dead letter")
        new.answer = lambda body: 200
        assert inquest("alerts", "retry", "--database", tmp_path / "inquest.db").stdout.startswith("1 dead letter")
        wait(lambda: new.taken, 30, "the new sink")
    assert (alerted_pods(old), alerted_pods(new)) == (["app-0"], ["app-1"])
    assert [entry["cause"] for entry in map(json.loads, running.log.splitlines()) if "incident" in entry] == [
        "memory_limit"
    ] * 2


def queries():
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    variables = {"$job": "inquest", "$__rate_interval": "20s", "$__range": "1m", "$__interval": "20s"}
    for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
        yield re.sub(r"\$\w+", lambda match: variables[match[0]], target["expr"])


def test_prometheus_answers_every_query_that_we_ship_and_otlp_gets_metrics_and_traces(k, daemon, tmp_path, monkeypatch):
    churn.fill(k, 1)
    with receiving() as collector, receiving() as webhook:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        monkeypatch.setenv("OTEL_SERVICE_NAME", "renamed")
        running = daemon("--webhook", webhook.url).ready()
        job = {"job_name": "inquest", "scrape_interval": "1s", "static_configs": [{"targets": [running.url[7:]]}]}
        with running_prometheus(tmp_path, config=json.dumps({"scrape_configs": [job]})) as (url, _):
            churn.oom_kill(k, 0)

            def answer(query):
                return json.loads(get(f"{url}/api/v1/query?{urlencode({'query': query})}"))["data"]["result"]

            kills = 'inquest_incidents_total{category="container_oom", cause="memory_limit"} == 1'
            wait(lambda: answer(kills) and answer("rate(inquest_deliveries_total[20s])"), 60, "the scrapes")
            assert [query for query in queries() if not answer(query)] == []
            rules = yaml.safe_load((MONITORING / "rules.yaml").read_text())["groups"][0]["rules"]
            selectors = {
                selector for rule in rules for selector in re.findall(r"inquest_\w+(?:\{.*?\})?", rule["expr"])
            }
            assert [selector for selector in selectors if not answer(selector)] == []
        assert "app-0" not in running.get("/metrics")[1]
        assert running.stop() == 0

    def sent(path, kind):
        return [kind.FromString(request.body) for request in collector.requests if request.path == path]

    traces = [trace for request in sent("/v1/traces", ExportTraceServiceRequest) for trace in request.resource_spans]
    spans = [span for trace in traces for span in trace.scope_spans[0].spans]
    assert {span.name for span in spans} == {"flush", "investigate", "commit", "deliver"}
    flushes = {span.span_id for span in spans if span.name == "flush"}
    assert flushes & {span.parent_span_id for span in spans if span.name == "commit"}
    assert "renamed" in {attribute.value.string_value for attribute in traces[0].resource.attributes}
    metrics = sent("/v1/metrics", ExportMetricsServiceRequest)[-1].resource_metrics[0].scope_metrics[0].metrics
    assert {metric.name for metric in metrics} >= {"inquest.incidents", "inquest.watch.lag", "inquest.outbox.age"}
