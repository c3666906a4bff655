from pathlib import Path

from collector.cli.commands import doctor, run
from tests.deploy.helm import of_kind, rendered


def test_the_daemon_follows_the_log_that_the_chart_mounts(monkeypatch):
    source = {"persistentVolumeClaim": {"claimName": "audit-logs"}}
    objects = rendered({"auditLog": {"volume": source, "file": "kube.log"}})
    spec = of_kind(objects, "Deployment")[0]["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    for variable in container["env"]:
        monkeypatch.setenv(variable["name"], variable["value"])
    (mount,) = (mount for mount in container["volumeMounts"] if mount["name"] == "audit-log")
    access = doctor.parse_run_flags(run.command.make_context("run", []).params).access
    assert (access.audit_log, mount["readOnly"]) == (Path(mount["mountPath"], "kube.log"), True)
    assert {"name": "audit-log", **source} in spec["volumes"]
