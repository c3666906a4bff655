"""`inquest explain`: shows why a pod is not running, from a live cluster or a dump."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import click

from collector.cli.async_command import AsyncCommand
from collector.cli.flags import data_source, options, usage_policy
from collector.cli.inputs import cluster
from collector.cli.inputs.planned_workloads import MAX_REPLICAS
from collector.cli.output import documents, layout
from collector.config.file import Config
from collector.explain.explainer import Explainer, oldest_waiting
from collector.explain.explanation import PodExplanation
from collector.explain.queues import job_kinds
from collector.explain.refusals import WorkloadStatus
from collector.explain.workloads import explain_workload
from collector.kube.decoding import Unreadable
from collector.kube.kinds import OF_KUBERNETES, POD, Kinds
from collector.kube.resources import Resource
from collector.kube.workload_kind import WorkloadKind
from collector.placement import operators, references
from collector.placement.gang import Gang, Workload
from collector.placement.model import MeasuredRequests
from collector.placement.references import Reference
from collector.reports import sheets
from collector.usage.envelopes.recommendations import measured_requests
from collector.usage.envelopes.record import WorkloadKey
from collector.util import shell
from collector.util.errors import InquestError, NotFound

log = logging.getLogger(__name__)

_RequestsLookup = Callable[[WorkloadKey], Awaitable[MeasuredRequests | None]]


@click.command("explain", cls=AsyncCommand)
@click.argument("target", metavar="[NAMESPACE/][KIND/]NAME")
@cluster.flags
@options.output("text", "wide", *documents.FORMATS)
@options.config
@options.cluster(None, "Check the suggested fixes against the usage stored for this cluster.")
@data_source.flags
async def command(
    target: str, namespace: str | None, output: str, config: Config, source: data_source.DataSource, **flags: Any
) -> None:
    """Explain why a pod, or a workload's pod, is not running, node by node. Does not need `inquest run`.

    \b
      inquest explain ai/trainer-0
      inquest explain ai/deployment/trainer
      inquest explain ai/pytorchjob/llama
      inquest explain ai/workload/job-llama-4f9c2
    """
    requests_of = partial(_measured_requests, source, flags.pop("cluster"))
    kinds = config.kinds()
    explainer = Explainer(config.redactor(), kinds, config.team_label)
    answer = await _explain(target, namespace, explainer, kinds, requests_of, flags)
    if output in documents.FORMATS:
        documents.write(answer, output)
        return
    rows = answer.scheduling.nodes if answer.scheduling else []
    sections = {
        "Nodes": layout.table(sheets.table(rows, wide=output == "wide")),
        "Next steps": layout.bullets(answer.next_steps),
        "Reasoning": layout.bullets(answer.reasoning),
    }
    click.echo("\n".join((*layout.wrapped(answer.summary), *layout.sections(sections))))


def _parse_target(
    target: str, namespace: str | None, default_namespace: str, kinds: Kinds
) -> tuple[str, Sequence[WorkloadKind | Resource], str]:
    """A name such as `job` stands for several kinds, which are tried in turn."""
    *scope, name = target.split("/")
    rows = (kinds.named(scope[-1]) or job_kinds(scope[-1])) if scope else []
    if len(scope) > 2 or not all((*scope, name)) or (len(scope) == 2 and not rows):
        known = ", ".join(dict.fromkeys((*(row.kind for row in kinds.rows), "Workload", "PodGroup")))
        raise InquestError(f"{target!r} is not NAMESPACE/POD or NAMESPACE/KIND/NAME; KIND is one of {known}")
    # `jobs/x` is a pod in the namespace jobs, unless -n has named the namespace.
    if len(scope) == 1 and not (rows and (namespace or not scope[0].endswith("s"))):
        return scope[0], [POD], name
    return scope[0] if len(scope) == 2 else namespace or default_namespace, rows or [POD], name


async def _explain(
    target: str,
    namespace: str | None,
    explainer: Explainer,
    kinds: Kinds,
    requests_of: _RequestsLookup,
    flags: dict[str, Any],
) -> PodExplanation:
    async with cluster.view(**flags) as view:
        given, (namespace, rows, name) = namespace, _parse_target(target, namespace, view.namespace, kinds)
        # A namespace may have the name of an operator's kind, as in `jobset/controller-0`.
        may_be_pod = not given and target.count("/") == 1 and rows[0] not in OF_KUBERNETES
        await cluster.read(view, explainer.observe, events_of=namespace)
        pod = explainer.find(namespace, name) if rows == [POD] else None
        if pod := pod or (explainer.find(*target.split("/")) if may_be_pod else None):
            if pod.namespace != namespace and not flags["paths"]:
                await cluster.read(view, explainer.observe, events_of=pod.namespace)
            explainer.needs = await requests_of(explainer.workload_of(pod))
            return explainer.pod(pod)
        for row in (row for row in rows if isinstance(row, WorkloadKind) and row is not POD):
            try:
                if found := await _read_workload(view, row, namespace, name):
                    waiting = oldest_waiting(filter(found[0].owns_pod, explainer.inventory.pods.values()))
                    own = explainer.workload_of(waiting) if waiting and row.gang else None
                    explainer.needs = await requests_of(own or WorkloadKey(namespace, row.kind, name))
                    return explain_workload(explainer, *found)
            except Unreadable as error:
                raise InquestError(f"{row.kind} {namespace}/{name} cannot be read: {error}") from None
    for kind in rows:
        if isinstance(kind, Resource):
            answer = explainer.job(kind, namespace, name)
        else:  # A dump may have the job's Workload or PodGroup alone.
            answer = explainer.queued(namespace, kind.kind, name)
        if answer:
            return answer
    search = shell.command("inquest", "list", "-n", namespace)
    raise NotFound(f"there is no {rows[0].kind} {name} in {namespace}; if it was deleted, try `{search}`")


async def _read_workload(
    view: cluster.ClusterView, row: WorkloadKind, namespace: str, name: str
) -> tuple[Workload, WorkloadStatus] | None:
    document: references.Document | None = await view.get(Reference(row.group, row.kind, row.resource, namespace, name))
    if document is None:
        return None
    if wanted := references.needed_by(document, row, namespace):
        if (source := await view.get(wanted)) is None:
            raise Unreadable(f"its {wanted} was not found; create that object, or add it to the dump")
        document = references.completed(document, source)
    if (workload := operators.read(document, row, namespace)) is None:
        raise Unreadable("it has no pod template where its kind keeps one")
    if isinstance(workload, Gang) and workload.replicas > MAX_REPLICAS:
        raise Unreadable(f"it has more than {MAX_REPLICAS:,} pods; explain one of its pods instead")
    return workload, WorkloadStatus() if isinstance(workload, Gang) else WorkloadStatus.of(document)


async def _measured_requests(
    source: data_source.DataSource, cluster_name: str | None, key: WorkloadKey
) -> MeasuredRequests | None:
    """`explain` also works without a database, so a missing or broken one is not an error."""
    if source.is_absent:
        return None
    try:
        async with source.open() as reader:
            envelope = usage_policy.single_envelope(await reader.envelope(key, [cluster_name] if cluster_name else []))
    except InquestError as error:
        log.warning("the suggested fixes are not checked against measured usage: %s", error)
        return None
    return measured_requests(envelope) if envelope else None
