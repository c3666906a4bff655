"""`drain.log` is from the lab's API server: a drain as a dry run, then a real one that a budget blocks."""

import gzip
import json
from pathlib import Path

import pytest
import yaml

from collector.redaction.redactor import Redactor
from collector.sources.files import inputs, recording
from collector.util.errors import InquestError
from tests.support.audit import as_lines, audited, cordon, eviction
from tests.support.objects import pod

LOG = Path(__file__).with_name("drain.log").read_text()
EVENTS = [json.loads(line) for line in LOG.splitlines()]
DRAIN = [
    ("cordon", "n1", "admin", "alice@example.com", "kubectl", ""),
    ("evict", "web-7b756476bf-x6xcw", "admin", "alice@example.com", "kubectl", ""),
    ("refused", "web-7b756476bf-9m9b2", "admin", "alice@example.com", "kubectl", "web"),
]


def pretty(value):
    return json.dumps(value, indent=2)


def aks_row(event):
    objects = {"User": "user", "ObjectRef": "objectRef", "ResponseStatus": "responseStatus"}
    return {
        column: json.dumps(event[key]) for column, key in (objects | {"RequestObject": "requestObject"}).items()
    } | {
        "AuditId": event["auditID"],
        "Stage": event["stage"],
        "Verb": event["verb"],
        "RequestUri": event["requestURI"],
        "UserAgent": event["userAgent"],
        "RequestReceivedTime": event["requestReceivedTimestamp"],
        "StageReceivedTime": event["stageTimestamp"],
    }


def gke_entry(event):
    is_done, is_eviction = event["responseStatus"]["code"] < 300, event["verb"] == "create"
    impersonation = {"authoritySelector": event["impersonatedUser"]["username"]} if "impersonatedUser" in event else {}
    payload = {
        "methodName": "io.k8s.core.v1." + ("pods.eviction.create" if is_eviction else "nodes.patch"),
        "resourceName": event["requestURI"].replace("/api/", "core/"),
        "authenticationInfo": {"principalEmail": event["user"]["username"], **impersonation},
        "requestMetadata": {"callerSuppliedUserAgent": event["userAgent"]},
        "request": event["requestObject"],
        "response": event["responseStatus"] if is_eviction else {"kind": "Node", "status": {}},
        "status": {} if is_done else {"code": 8},
    }
    time = event["stageTimestamp"].replace("Z", "123Z")
    return {"insertId": event["auditID"], "protoPayload": payload, "timestamp": time}


TEXTS = [json.dumps(event) for event in EVENTS]
GKE = [gke_entry(event) for event in EVENTS if "dryRun" not in event["requestURI"]]
EVENT_LIST = {"kind": "EventList", "apiVersion": "audit.k8s.io/v1", "metadata": {}, "items": EVENTS}
AKS = [{"category": "kube-audit-admin", "properties": {"log": text, "stream": "stdout"}} for text in TEXTS]
FORMATS = {
    "plain": LOG,
    "jq": "\n".join(map(pretty, EVENTS)),
    "EventList": pretty(EVENT_LIST),
    "EventList on one line": as_lines(EVENT_LIST),
    "aws logs filter-log-events": pretty({"events": [{"timestamp": 1, "message": text} for text in TEXTS]}),
    "aws logs tail": "".join(f"2026-12-30T01:29:43+00:00 kube-apiserver-audit-1 {text}\n" for text in TEXTS),
    "aws logs get-query-results": pretty({"results": [[{"field": "@message", "value": text}] for text in TEXTS]}),
    "Logs Insights": pretty([{"@message": event} for event in EVENTS]),
    "Firehose": "".join(json.dumps({"logEvents": [{"id": "1", "message": text}]}) for text in TEXTS),
    "AKS storage": as_lines(*AKS),
    "AKS event hub": pretty({"records": AKS}),
    "AzureDiagnostics": pretty([{"log_s": text} for text in TEXTS]),
    "gcloud json": pretty(GKE),
    "gcloud yaml": yaml.safe_dump_all(GKE, explicit_start=True),
    "GKE sink": as_lines(*GKE),
    "aws --query": pretty(TEXTS),
    "aws --query, as text": f"{TEXTS[0]}\n" + "\t".join(TEXTS[1:]),
    "CSV": "@timestamp,@message\n" + "".join('1,"{}",x\n'.format(text.replace('"', '""')) for text in TEXTS),
    "grep in colour": LOG.replace("eviction", "\x1b[01;31m\x1b[Keviction\x1b[m\x1b[K"),
    "a code fence": f"```json\n{LOG}```\n",
    "journalctl": as_lines(*({"MESSAGE": text} for text in TEXTS)),
    "logcli": "".join(f'2026-12-30T01:29:43Z {{job="audit"}} {text}\n' for text in TEXTS),
    "Grafana": pretty([{"line": text, "timestamp": "1"} for text in TEXTS]),
    "Elasticsearch": pretty({"hits": {"hits": [{"_source": {"message": text}} for text in TEXTS]}}),
    "Splunk": as_lines(*({"result": {"_raw": text}} for text in TEXTS)),
}


def read(path):
    found = (observation.request for observation in inputs.observations(inputs.find([path])))
    return [(r.action, r.name, r.user, r.impersonated_user, r.client, r.budget) for r in found]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit.log"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("text", FORMATS.values(), ids=FORMATS)
def test_every_format_gives_the_same_requests(path, text, encoding, caplog):
    path.write_text(text, encoding)
    assert read(path) == DRAIN
    assert not caplog.messages


def test_the_table_of_aks_has_no_column_for_impersonation(path):
    path.write_text(pretty(list(map(aks_row, EVENTS))), "utf-16")
    assert read(path) == [(*request[:3], "", *request[4:]) for request in DRAIN]


def test_the_logs_in_a_folder_are_read_with_their_rotated_copies(path):
    path.write_text(LOG)
    path.with_name("audit-2026.log.gz").write_bytes(gzip.compress(LOG.encode()))
    path.with_name("k8s-audit.log").write_text(LOG)
    assert read(path.parent) == DRAIN * 3


def test_damaged_lines_are_reported_and_the_rest_is_used(path, caplog):
    path.write_text(LOG[40:] + "garbage\n" + as_lines(eviction() | {"user": 7}) + TEXTS[-1][:400])
    assert read(path) == DRAIN
    assert "skipped 3 objects that cannot be read" in caplog.text


def test_a_long_log_without_evictions_is_not_refused(path):
    routine = TEXTS[0].replace("ttl-controller", "x" * 1000)
    path.write_text("".join(f"{routine.replace('e562272d', str(number))}\n" for number in range(15_000)) + LOG)
    assert read(path) == DRAIN


def test_a_file_of_one_repeated_entry_is_refused(path):
    path.write_bytes(gzip.compress(f"{TEXTS[0]}\n".encode() * 11_000, 1))
    with pytest.raises(InquestError, match="is refused"):
        read(path)


def test_an_entry_among_objects_hides_none_of_them(path):
    path.write_text(as_lines(eviction(), pod()))
    assert [type(found).__name__ for found in inputs.observations(inputs.find([path]))] == ["Audited", "Change"]


@pytest.mark.parametrize("odd", [None, 7, "text", [], [[1]], {"code": []}, {"username": {}}], ids=str)
def test_a_value_of_any_type_in_any_field_is_no_crash(path, odd):
    documents = [event | {key: odd} for event in (eviction(), cordon(), aks_row(EVENTS[-1])) for key in event]
    documents += [GKE[-1] | {"protoPayload": GKE[-1]["protoPayload"] | {key: odd}} for key in GKE[-1]["protoPayload"]]
    path.write_text(LOG + as_lines(*documents))
    assert read(path)[:3] == DRAIN


def test_a_json_patch_can_cordon():
    patch = [{"op": "replace", "path": "/spec/unschedulable", "value": True}]
    assert audited(cordon() | {"requestObject": patch})[0].request.action == "cordon"


def test_a_recording_keeps_the_request_and_nothing_of_its_body():
    (observation,) = audited(eviction(options={"note": "from the body"}, sourceIPs=["192.0.2.7"]))
    line = recording.write_line(observation, Redactor())
    assert recording.read_line(line) == observation
    assert b"body" not in line
    assert b"192.0.2.7" not in line
