"""The API against its own OpenAPI document."""

import re

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from openapi_spec_validator import validate
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.support.site import Site, add_demo

_CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]


@pytest.fixture
def site(database, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Site(add_demo(database)) as running:
        yield running


def test_the_document_is_valid_openapi(demo):
    validate(demo.get("/openapi.json").json)


@pytest.mark.slow(seconds=10)
def test_no_request_gives_a_5xx_or_a_reply_outside_the_schema(site):
    schema = schemathesis.openapi.from_url(f"{site.url}/openapi.json")
    operations = {result.ok().path: result.ok() for result in schema.get_all_operations()}
    # The stream never ends.
    del operations["/api/v1/stream"]
    for operation in operations.values():
        fuzz(operation, schemathesis.GenerationMode.POSITIVE)
        # Where any string will do, there is no wrong request to make.
        if operation.path.endswith(("/incidents", "/counts", "/export")):
            fuzz(operation, schemathesis.GenerationMode.NEGATIVE)

    # Made-up names match nothing, so real ones show that full replies fit too.
    ids = [row["id"] for row in site.get("/api/v1/incidents").json["incidents"]]
    for path, operation in operations.items():
        named = (
            {"namespace": "shop", "kind": "Deployment", "name": "checkout"}
            if "{kind}" in path
            else {"name": "real-node"}
        )
        values = [{"id": incident_id} for incident_id in ids] if "{id}" in path else [named if "{" in path else {}]
        body = {"body": {"containers": []}, "media_type": "application/json"} if path.endswith("/compare") else {}
        query = {"since": "2026-12-25"} if path.endswith("coverage") else {}
        for path_parameters in values:
            case = operation.Case(path_parameters=path_parameters, query=query, **body)
            assert case.call_and_validate(checks=_CHECKS).status_code == 200


def fuzz(operation, mode):
    @settings(max_examples=12, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(operation.as_strategy(mode))
    def check(case):
        case.call_and_validate(checks=_CHECKS)

    check()


@pytest.mark.parametrize("value", ["a%00%ED%A0%80%25%5C*%27", "9" * 2000], ids=["characters", "long"])
def test_odd_text_in_any_parameter_is_no_fault_of_the_server(odd_site, value):
    for path, item in odd_site.get("/openapi.json").json["paths"].items():
        route, ((method, operation),) = re.sub(r"{\w+}", value, path), item.items()
        names = [parameter["name"] for parameter in operation["parameters"] if parameter["in"] == "query"]
        for query in ("", f"by=label:{value}", *(f"{name}={value}" for name in names)):
            if not path.endswith("/stream") and (query or "{" in path):
                assert odd_site.get(f"{route}?{query}", method=method.upper()).status in (200, 400, 404), (path, query)


@pytest.fixture(scope="module")
def odd_site(postgres):
    """PostgreSQL is stricter about text than SQLite."""
    with Site(add_demo(postgres.new_database())) as running:
        yield running
