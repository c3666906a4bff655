"""`inquest envelope`: shows a workload's measured usage, and the recommended requests and limits."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from collector.cli.async_command import AsyncCommand
from collector.cli.flags import data_source, options, usage_policy
from collector.cli.output import documents, layout, terminal
from collector.config.file import Config
from collector.kube.decoding import Unreadable
from collector.kube.kinds import OF_KUBERNETES
from collector.kube.workload_kind import WorkloadKind
from collector.query.filters import Filter, parse_workload_key
from collector.query.replies import AdvisedEnvelope, Envelopes
from collector.reports import envelopes as tables
from collector.sources.files import inputs
from collector.usage.envelopes import patches, recommendations, roles
from collector.usage.envelopes.envelope import Envelope, VersionEnvelope
from collector.usage.envelopes.recommendations import Recommendation
from collector.usage.envelopes.sizing_policy import SizingPolicy
from collector.usage.envelopes.template import differences
from collector.util import clock, humanize, shell
from collector.util.errors import InquestError, NotFound

log = logging.getLogger(__name__)

_Advice = list[Recommendation]
_PAGE_SIZE = 200
# A Job's template cannot change, and a custom resource does not support a strategic merge patch.
_PATCHABLE_KINDS = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "CronJob", "Pod")


@click.command("envelope", cls=AsyncCommand)
@click.argument("workload", metavar="[NAMESPACE/KIND/NAME[:ROLE]]", required=False)
@options.option("-n", "--namespace", metavar="NAME", help="The namespace to list, or the namespace of KIND/NAME.")
@options.option("--cluster", metavar="NAME", help="The cluster, if several clusters have this workload.")
@click.option("--version", "version_id", metavar="ID", help="Show this version.  [default: the newest]")
@click.option(
    "--compare",
    metavar="[ID]",
    is_flag=False,
    flag_value="",
    help="Compare with this version, or with the previous version.",
)
@click.option("-c", "--container", "containers", metavar="NAME", multiple=True, help="Limit to this container.")
@click.option("-f", "--filename", type=options.FILE, help="The workload's manifest, or -, for -o json-patch.")
@usage_policy.flags
@options.output("text", "patch", "json-patch", *documents.FORMATS)
@options.config
@data_source.flags
async def command(
    workload: str | None,
    namespace: str | None,
    cluster: str | None,
    version_id: str | None,
    compare: str | None,
    containers: tuple[str, ...],
    filename: Path | None,
    policy: SizingPolicy,
    output: str,
    config: Config,
    source: data_source.DataSource,
) -> None:
    """Show a workload's envelope (its measured usage), and recommend requests and limits. Lists all by default.

    \b
      kubectl -n shop patch deployment checkout -p "$(inquest envelope shop/Deployment/checkout -o patch)"
    """
    clusters = [cluster] if cluster else []
    if workload is None:
        if output.endswith("patch") or version_id or compare is not None:
            raise InquestError("-o patch, --version and --compare need a workload; give NAMESPACE/KIND/NAME")
        await _print_all(source, Filter.parse(clock.now(), cluster=clusters, namespace=[namespace or ""]), output)
        return
    if (output == "json-patch") != (filename is not None):
        raise InquestError("-o json-patch and -f go together, because the patch has positions from the manifest")
    asked, table = parse_workload_key(workload, namespace), config.kinds()
    key = roles.resolved(asked, table)
    async with source.open() as reader:
        found = await reader.envelope(key, clusters)
    # A plain Job may have the name of Volcano's Job, and 0.1.0 kept one envelope for all the roles.
    found = [envelope for envelope in found if envelope.name == key.name] or found
    if len({envelope.name for envelope in found}) > 1 and output == "text" and not (version_id or compare is not None):
        click.echo("\n".join(line.removeprefix("  ") for line in layout.table(tables.listing(found))))
        command = shell.command("inquest", "envelope", str(found[-1].key))
        click.echo(f"Each role has its own envelope. To see one, run `{command}`.", err=True)
        return
    envelope = usage_policy.single_envelope(found)
    if envelope is None:
        raise NotFound(f"{key} was never sampled; run `inquest envelope` to list the sampled workloads")
    version = _find_version(envelope, version_id)
    if unknown := set(containers) - {container.name for container in version.containers}:
        raise NotFound(f"version {version.id} has no container {min(unknown)}")
    advice = recommendations.recommend(envelope, version, policy)
    if containers:
        advice = [item for item in advice if item.container in containers]
    if output.endswith("patch"):
        advice = [item for item in advice if containers or not item.injected]
        _check_advice(envelope, version, advice, policy)
        row, (name, role) = roles.row_of(asked._replace(name=envelope.name), table), roles.split(envelope.key)
        if filename:
            documents.write(_json_patch(row, name, role, version, advice, filename), "json")
        else:
            _warn_if_not_patchable(envelope, row)
            documents.write(patches.by_name(row, role, version, advice), "json")
    elif output in documents.FORMATS:
        documents.write(AdvisedEnvelope(envelope, advice), output)
    elif compare is None:
        click.echo("\n".join(_render(envelope, version, advice, policy)))
    else:
        old = _find_version(envelope, compare) if compare else _previous_version(envelope, version)
        click.echo("\n".join(_render_comparison(envelope, old, version)))


async def _print_all(source: data_source.DataSource, filters: Filter, output: str) -> None:
    async with source.open() as reader:
        page = await reader.envelopes(filters, limit=_PAGE_SIZE, after=None)
        envelopes = list(page.envelopes)
        while page.next:
            page = await reader.envelopes(filters, limit=_PAGE_SIZE, after=page.next)
            envelopes += page.envelopes
    if output in documents.FORMATS:
        documents.write(Envelopes(envelopes, None), output)
    elif envelopes:
        click.echo("\n".join(line.removeprefix("  ") for line in layout.table(tables.listing(envelopes))))
    else:
        click.echo("No workload has been sampled. Run with --kubelet or --prometheus, or import a recording.", err=True)


def _find_version(envelope: Envelope, prefix: str | None) -> VersionEnvelope:
    matching = [version for version in envelope.versions if version.id.startswith(prefix or "")]
    if not matching or (prefix and len(matching) > 1):
        known = ", ".join(version.id for version in envelope.versions)
        raise NotFound(f"{prefix!r} does not match exactly one version of {envelope.key}; choose from {known}")
    return matching[0]


def _previous_version(envelope: Envelope, version: VersionEnvelope) -> VersionEnvelope:
    if version is envelope.versions[-1]:
        raise NotFound(f"no version of {envelope.key} before {version.id} is stored, so there is nothing to compare")
    return envelope.versions[envelope.versions.index(version) + 1]


def _check_advice(envelope: Envelope, version: VersionEnvelope, advice: _Advice, policy: SizingPolicy) -> None:
    if not advice:
        raise NotFound(f"version {version.id} of {envelope.key} has no samples, so there is nothing to recommend")
    for warning in tables.notes(envelope, version, advice, policy):
        log.warning("%s", warning)


def _warn_if_not_patchable(envelope: Envelope, row: WorkloadKind | None) -> None:
    if envelope.kind in _PATCHABLE_KINDS:
        return
    takes_json = row and row not in OF_KUBERNETES and row.on_change != "recreate"
    fix = "copy the values into the manifest" + ", or use -o json-patch" * bool(takes_json)
    log.warning("kubectl cannot apply this patch to a %s; %s", row.kind if row else envelope.kind, fix)


def _json_patch(
    row: WorkloadKind | None, name: str, role: str, version: VersionEnvelope, advice: _Advice, path: Path
) -> list[dict[str, Any]]:
    if row is None:
        raise InquestError("Inquest does not know where this kind has its pod template; add it to workload_kinds")
    of_kind = [document for document in inputs.documents(inputs.find([path])) if document["kind"] == row.kind]
    named = [document for document in of_kind if document["metadata"].get("name") == name] or of_kind
    if len(named) != 1:
        raise InquestError(f"{path} must have exactly one {row.kind} named {name}; check -f")
    try:
        return patches.json_patch(row, role, version, advice, named[0])
    except Unreadable as error:
        raise InquestError(f"{row.kind} {name} is not valid: {error}") from None


def _render(envelope: Envelope, version: VersionEnvelope, advice: _Advice, policy: SizingPolicy) -> Iterator[str]:
    yield click.style(terminal.text(f"{envelope.key} in cluster {envelope.cluster}, version {version.id}"), bold=True)
    evictions = humanize.and_list([f"{count:,} for {cause}" for cause, count in version.evictions.items()])
    yield f"{humanize.plural(version.oom_kills, 'OOM kill')}; evictions: {evictions or 'none'}."
    yield f"Percentiles cover the steady state, and are accurate to {envelope.relative_error:.0%}."
    sections = {}
    for container in version.containers:
        title = terminal.text(f"Container {container.name} ({container.image})")
        sections[title] = [*layout.table(tables.figures(container)), *layout.bullets(tables.evidence(container))]
    notes = tables.notes(envelope, version, advice, policy) if advice else ["Nothing, because there are no samples."]
    sections["Recommended"] = [*layout.bullets(notes), *layout.table(tables.recommendations(advice, version))]
    sections["Versions"] = list(layout.table(tables.versions(envelope))) if len(envelope.versions) > 1 else []
    yield from layout.sections(sections)


def _render_comparison(envelope: Envelope, old: VersionEnvelope, new: VersionEnvelope) -> Iterator[str]:
    yield click.style(terminal.text(f"{envelope.key}: from version {old.id} to {new.id}"), bold=True)
    changes = layout.bullets(differences(old.template, new.template) or ["Nothing."])
    yield from layout.sections({"What changed": changes, "Usage": layout.table(tables.comparison(old, new))})
