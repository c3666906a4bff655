"""The checks. To add one, write an async generator of results in this package, and add a row to `CHECKS`."""

from collections.abc import Callable

from collector.doctor.checks import (
    agents,
    api_server,
    audit_log,
    database,
    kubelets,
    oidc,
    permissions,
    prometheus,
    settings,
    sinks,
)
from collector.doctor.context import CheckContext
from collector.doctor.results import CheckResults

Check = Callable[[CheckContext], CheckResults]

CHECKS: dict[str, Check] = {
    "configuration": settings.configuration,
    "serving": settings.serving,
    "oidc": oidc.provider,
    "credentials": api_server.credentials,
    "namespaces": api_server.namespaces,
    "permissions": permissions.needed,
    "least-privilege": permissions.least_privilege,
    "kubelets": kubelets.access,
    "agents": agents.running,
    "audit-log": audit_log.readable,
    "database": database.usable,
    "room": database.room,
    "leader": database.leader,
    "sinks": sinks.reachable,
    "outbox": sinks.outbox,
    "prometheus": prometheus.series,
}
