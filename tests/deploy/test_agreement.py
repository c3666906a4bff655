"""The chart and the daemon agree: doctor suggests what the chart can do, and the chart takes what the daemon takes."""

import json
import re
from contextlib import nullcontext

import pytest

from collector.alerts.config_check import load_checked_config
from collector.cli.commands import doctor
from collector.cli.flags.retention import policy_of
from collector.doctor.checks import kubelets
from collector.kubeclient.api import ApiError, CertificateError, Unreachable
from collector.kubeclient.kubelet import KubeletRoute, fix_for
from collector.util.errors import InquestError
from tests.deploy.helm import CHART, env_of, rendered, template
from tests.support.lab import ROOT

ERRORS = (CertificateError(), Unreachable(), ApiError(401, ""), ApiError(403, ""))
FIXES = " ".join(fix_for(KubeletRoute.DIRECT, error, may_choose_proxy=False) for error in ERRORS)
FIXES += f" {kubelets.INSECURE_TLS_FIX} {kubelets.INSECURE_AS_FIX}"
VARIABLES = {flag: option.envvar for option in doctor.command.params for flag in option.opts}


def test_each_value_in_a_fix_for_kubelets_sets_the_flag_beside_it():
    pairs = set(re.findall(r"(kubelet\.\w+)(?:=true)? \((--[\w-]+)\)", FIXES))
    assert {flag for _, flag in pairs} == set(re.findall(r"--[\w-]+", FIXES))
    assert "proxy" not in FIXES
    examples = {"kubelet.selfSigned": "true", "kubelet.caConfigMap": "kubelet-ca"}
    assert {value for value, _ in pairs} == set(examples)
    for value, flag in pairs:
        assert env_of(rendered({}, "--set", f"{value}={examples[value]}"))[VARIABLES[flag]].startswith("default/")


def test_every_flag_that_doctor_names_has_a_variable_for_the_charts_env():
    sources = "".join(path.read_text() for path in (ROOT / "collector/doctor").rglob("*.py"))
    without = {flag for flag in re.findall(r"--[a-z][a-z-]+", sources) if not VARIABLES.get(flag)}
    assert without == {"--audit-log-format"}  # A flag of the API server.


def test_self_signed_overrides_insecure_tls_so_an_older_image_sends_no_token():
    env = env_of(rendered({"kubelet": {"selfSigned": True, "insecureTLS": True}}))
    assert ("INQUEST_KUBELET_INSECURE_AS" in env, "INQUEST_KUBELET_INSECURE_TLS" in env) == (True, False)


@pytest.mark.parametrize(
    ("values", "is_valid"),
    [
        ({"retention": {"age": "59m"}}, False),
        ({"retention": {"age": "30m0.5h", "size": "1024Ki"}}, True),
        ({"retention": {"age": "off", "size": "off"}}, True),
        ({"retention": {"size": "1M"}}, False),
        ({"config": {"sampling": {"interval": 5}}}, False),
        ({"config": {"sampling": {"interval_seconds": 61}}}, False),
        ({"config": {"logs": {"lines": 0}, "redaction": {"patterns": None}, "alerts": {"routes": None}}}, True),
        ({"config": {"alerts": {"sinks": [{"type": "slack", "url": "env:URL"}], "repeat": "1h"}}}, True),
        ({"config": {"alerts": {"sinks": [{"type": "slack", "uri": "env:URL"}]}}}, False),
        ({"config": {"alerts": {"sinks": [{"type": "email"}]}}}, False),
        ({"config": {"alerts": {"routes": [{"match": {"cause": "oom"}}]}}}, False),
    ],
)
def test_the_chart_accepts_what_the_daemon_accepts(tmp_path, values, is_valid):
    output = template(values, fails=not is_valid)
    assert is_valid or re.search(r"retention\.\w+ is less|/config/", output)
    retention = {"age": "30d", "size": ""} | values.get("retention", {})
    (tmp_path / "config").write_text(json.dumps(values.get("config", {})))
    with nullcontext() if is_valid else pytest.raises(InquestError):
        policy_of(retention["age"], retention["size"])
        load_checked_config(tmp_path / "config")


def test_each_choice_of_the_chart_is_a_choice_of_the_daemon():
    values = json.loads((CHART / "values.schema.json").read_text())["properties"]
    choices = {option.name: set(getattr(option.type, "choices", ())) for option in doctor.command.params}
    assert set(values["auth"]["properties"]["mode"]["enum"]) <= choices["auth"]
    assert set(values["kubelet"]["properties"]["route"]["enum"]) - {False} <= choices["kubelet"]
