"""`inquest gate`: checks manifests in CI against measured usage and the cluster's capacity."""

import logging
from collections.abc import Iterator
from typing import Any

import click
from msgspec.structs import replace

from collector.cli.async_command import AsyncCommand
from collector.cli.flags import data_source, options, usage_policy
from collector.cli.inputs import cluster, planned_workloads
from collector.cli.inputs.planned_workloads import NO_WORKLOAD, Plan, TargetCluster
from collector.cli.output import documents, layout, terminal
from collector.config.file import Config
from collector.kube.decoding import Unreadable
from collector.kube.policy import LimitRange, ResourceQuota
from collector.placement.gang import Gang, Workload, roles_of
from collector.placement.manifests import WorkloadManifest
from collector.query.filters import parse_workload_key
from collector.usage.envelopes import roles, template
from collector.usage.envelopes.envelope import Envelope
from collector.usage.envelopes.record import RESOURCES, WorkloadKey
from collector.usage.envelopes.sizing_policy import SizingPolicy
from collector.usage.gate.usage_checks import GatePolicy
from collector.usage.gate.verdict import Candidate, GateVerdict, WorkloadVerdict, check_workloads
from collector.util.errors import InquestError

log = logging.getLogger(__name__)

_RESULT_STYLES = {"passed": ("ok     ", "green"), "refused": ("REFUSED", "red"), "warning": ("warning", "yellow")}


@click.command("gate", cls=AsyncCommand)
@planned_workloads.flags
@usage_policy.flags
@options.option(
    "--resources",
    metavar="LIST",
    default="cpu,memory",
    help=f"The resources to check: {', '.join(RESOURCES)}, or none.",
)
@options.option(
    "--envelope",
    "substitutes",
    metavar="NAMESPACE/KIND/NAME",
    multiple=True,
    help="Check against this workload's usage instead. With several manifests, it applies to the one of that name.",
)
@options.option("--allow-missing-evidence", is_flag=True, help="Only warn if a workload has too few samples.")
@options.option("--cluster", "cluster_name", metavar="NAME", help="Use the usage stored for this cluster.")
@cluster.flags
@options.output("text", *documents.FORMATS)
@options.config
@data_source.flags
async def command(output: str, policy: SizingPolicy, resources: str, allow_missing_evidence: bool, **flags: Any) -> int:
    """Check manifests before a deploy. Exits 1 if a workload requests too little, would not fit or misuses a GPU.

    \b
      helm template shop ./chart | inquest gate -f - -n shop --server https://inquest.example.com
    """
    checked = [] if resources == "none" else list(dict.fromkeys(name.strip() for name in resources.split(",")))
    if unknown := [name for name in checked if name not in RESOURCES]:
        raise InquestError(f"--resources has {unknown[0]!r}; choose from {', '.join(RESOURCES)}, or give none")
    verdict = await _evaluate(GatePolicy(policy, checked, allow_missing_evidence, not flags["source"].server), **flags)
    if output in documents.FORMATS:
        documents.write(verdict, output)
    else:
        shown = [_render(workload, _is_partly_read(workload, verdict)) for workload in verdict.workloads]
        parts = [*shown, layout.bullets(map(str, verdict.skipped)), [_footer(verdict)]]
        parts += [[planned_workloads.not_all_checked(strict=flags["strict"])]] * (not verdict.all_checked)
        click.echo("\n\n".join(filter(None, map("\n".join, parts))))
    return 0 if verdict.passed else 1


async def _evaluate(
    policy: GatePolicy,
    replicas: int | None,
    strict: bool,
    substitutes: tuple[str, ...],
    cluster_name: str | None,
    config: Config,
    source: data_source.DataSource,
    **flags: Any,
) -> GateVerdict:
    plan, target = await planned_workloads.prepare(replicas=replicas, kinds=config.kinds(), **flags)
    # Of two manifests of one object, the later is applied.
    manifests = list({(item.row.group, str(item)): item for item in plan.manifests if not item.is_helm_test}.values())
    verdict = GateVerdict(passed=True, workloads=[])
    if manifests:
        _warn_of_missing_objects(target, is_live=not flags["paths"])
        keys = [roles.resolved(parse_workload_key(text), config.kinds()) for text in substitutes]
        wanted = _envelope_keys(manifests, keys)
        envelopes = await _read_envelopes(source, wanted, cluster_name, config) if policy.resources else {}
        candidates = []
        for manifest in manifests:
            count, minimum = _replica_counts(manifest, plan) if replicas is None else (replicas, None)
            pods = list(filter(manifest.owns_pod, target.pods))
            own = {role.role: envelopes.get(id(role)) for role in roles_of(manifest)}
            candidates.append(Candidate(manifest.with_replicas(count), None, pods, minimum, own))
        verdict = check_workloads(candidates, target.fitter, target.nodes, policy)
    passed = verdict.passed and (plan.is_all_checked or not strict)
    return replace(verdict, passed=passed, skipped=plan.skipped, all_checked=plan.is_all_checked)


def _replica_counts(manifest: Workload, plan: Plan) -> tuple[int | None, int | None]:
    """Returns the count to check and, for a manifest without `replicas`, the minimum that would run."""
    if isinstance(manifest, Gang):
        return manifest.groups and max(manifest.groups, plan.min_replicas.get(str(manifest), 0)), None
    # A HorizontalPodAutoscaler raises the count to its minReplicas, unless the count is zero.
    count = manifest.replicas and max(manifest.replicas, plan.min_replicas.get(str(manifest), 0))
    return count, None if manifest.sets_replicas else plan.min_replicas.get(str(manifest), 1)


def _warn_of_missing_objects(target: TargetCluster, *, is_live: bool) -> None:
    source = target.fitter.cluster.source
    if is_live and (kinds := [kind.__name__ for kind in (LimitRange, ResourceQuota) if not source.knows(kind)]):
        log.warning("no %s is checked, because this account may not list them; grant `list`", " or ".join(kinds))
    if not (is_live or target.pods):
        log.warning("--nodes has no running pods, so the nodes are assumed to be empty; add pods to the dump")


def _envelope_keys(
    manifests: list[Workload], substitutes: list[WorkloadKey]
) -> list[tuple[WorkloadManifest, WorkloadKey]]:
    """Pairs each pod template with the envelope that it is checked against: its own, or one from --envelope."""
    templates = [role for manifest in manifests for role in roles_of(manifest)]
    keys, is_one_pair = list(map(roles.of_manifest, templates)), len(manifests) == len(substitutes) == 1
    for key in substitutes:
        name, role = roles.split(key)
        matching = [
            index
            for index, item in enumerate(templates)
            if (item.name == name or is_one_pair) and (role in ("", item.role) or not item.role)
        ]
        if not matching:
            raise InquestError(f"--envelope {key} matches no workload in the -f files by name; check the name")
        for index in matching:
            own_role = "" if role else roles.split(roles.of_manifest(templates[index]))[1]
            keys[index] = key._replace(name=f"{name}{roles.SEPARATOR}{own_role}") if own_role else key
    return list(zip(templates, keys, strict=True))


async def _read_envelopes(
    source: data_source.DataSource,
    wanted: list[tuple[WorkloadManifest, WorkloadKey]],
    cluster_name: str | None,
    config: Config,
) -> dict[int, Envelope | None]:
    """By the id() of the manifest."""
    if source.is_absent:
        log.warning("there is no database at %s, so there is no usage data; check --database", source.database)
        return {}
    envelopes, clusters = {}, [cluster_name] if cluster_name else []
    async with source.open() as reader:
        for manifest, key in wanted:
            try:
                candidate = template.of_manifest(manifest.template, config.redactor())
            except Unreadable as error:
                raise InquestError(f"{manifest} is not valid: {error}") from None
            # A server ignores the digests, and whoever saw one could test guesses against it.
            candidate = candidate.without_env_values() if source.server else candidate
            found = [item for item in await reader.envelope(key, clusters, candidate) if item.name == key.name]
            envelopes[id(manifest)] = usage_policy.single_envelope(found)
            if not found and key != roles.of_manifest(manifest):
                log.warning("%s was never sampled; run `inquest envelope` to list the sampled workloads", key)
    return envelopes


def _footer(verdict: GateVerdict) -> str:
    refused, total = sum(not workload.passed for workload in verdict.workloads), len(verdict.workloads)
    passed = sum(not _is_partly_read(workload, verdict) for workload in verdict.workloads)
    # An object that may run pods counts, so that "1 of 1" never hides a second workload.
    out_of = passed + sum(skipped.may_run_pods for skipped in verdict.skipped)
    result = (
        f"Refused: {refused} of {total}." if refused else f"Passed: {passed} of {out_of}." if total else NO_WORKLOAD
    )
    return result + f" Not checked: {len(verdict.skipped)}." * bool(verdict.skipped)


def _is_partly_read(workload: WorkloadVerdict, verdict: GateVerdict) -> bool:
    return any(skipped.is_part_of(workload.namespace, workload.kind, workload.name) for skipped in verdict.skipped)


def _render(verdict: WorkloadVerdict, is_partly_read: bool) -> Iterator[str]:
    passed = ("only some of its pods were checked", "yellow") if is_partly_read else ("passed", "green")
    result, colour = passed if verdict.passed else ("refused", "red")
    yield click.style(
        terminal.text(f"{verdict.namespace}/{verdict.kind}/{verdict.name}: {result}"), bold=True, fg=colour
    )
    for baseline in filter(None, verdict.roles_judged_by.values() or [verdict.judged_by]):
        changes = f"Changes since then: {'; '.join(baseline.changes) or 'none'}."
        changes += "" if baseline.compares_env else " Environment values are not compared."
        yield from layout.wrapped(f"Checked against version {baseline.version} of {baseline.envelope}. {changes}", "  ")
    for check in verdict.checks:
        label, colour = _RESULT_STYLES[check.result]
        subject = "/".join(filter(None, (check.role, check.container)))
        detail = f"{subject}: {check.detail}" if subject else check.detail
        first, *rest = layout.wrapped(detail, " " * 11)
        yield from (f"  {click.style(label, fg=colour)}  {first.lstrip()}", *rest)
