"""`inquest check-fix`: says whether the latest change to a workload stopped its failures."""

import asyncio
import logging
from collections.abc import Iterator
from datetime import timedelta

import click

from collector.cli.async_command import AsyncCommand
from collector.cli.flags import data_source, options
from collector.cli.output import documents, layout, terminal
from collector.query.filters import parse_workload_key
from collector.query.fix_questions import parse_fix_question
from collector.query.interface import IncidentReader
from collector.reports import fixes as tables
from collector.usage.envelopes.record import WorkloadKey
from collector.usage.fixes.model import FixCheck, FixQuestion
from collector.util import clock
from collector.util.errors import ServerUnavailable

log = logging.getLogger(__name__)

_EXIT_CODES = {"fixed": 0, "no_failures": 0, "not_fixed": 1, "too_early": 3}
_POLL = timedelta(seconds=15)


@click.command("check-fix", cls=AsyncCommand)
@click.argument("workload", metavar="NAMESPACE/KIND/NAME")
@options.option("-n", "--namespace", metavar="NAME", help="The namespace of KIND/NAME.")
@options.option("--cluster", metavar="NAME", help="The cluster, if several clusters have this workload.")
@options.option("--changed-at", metavar="WHEN", help="When the fix was made, if not by a rollout: an age or a time.")
@options.option("--min-time", metavar="TIME", default="10m", help="The shortest time without failures that counts.")
@options.some_filters("cause")
@options.option("--wait", metavar="TIME", default="0s", help="While it is too early, keep checking for this long.")
@options.output("text", *documents.FORMATS)
@data_source.flags
async def command(
    workload: str,
    namespace: str | None,
    cluster: str | None,
    changed_at: str | None,
    min_time: str,
    cause: tuple[str, ...],
    wait: str,
    output: str,
    source: data_source.DataSource,
) -> int:
    """Say whether the latest change to a workload stopped its failures, and show its versions side by side.

    \b
    Exit codes: 0 fixed or no failures, 1 not fixed, 2 could not run, 3 too early.
      kubectl -n shop rollout status deployment/checkout && inquest check-fix shop/deployment/checkout --wait 2h
    """
    key, question = (
        parse_workload_key(workload, namespace),
        parse_fix_question(clock.now(), changed_at, min_time, cause),
    )
    deadline = question.now + options.duration_type("--wait", wait)
    async with source.open() as reader:
        check = await _check(reader, key, cluster, question)
        if check.answer == "too_early" and clock.now() < deadline:
            log.info("%s", terminal.text(check.summary))
        while check.answer == "too_early" and (left := deadline - clock.now()) > timedelta(0):
            await asyncio.sleep(min(left, _POLL, timedelta(seconds=check.remaining_seconds or 15)).total_seconds())
            try:
                check = await _check(reader, key, cluster, question._replace(now=clock.now()))
            except ServerUnavailable as error:  # Inquest may restart during a wait of hours.
                log.warning("%s", terminal.text(str(error)))
    if output in documents.FORMATS:
        documents.write(check, output)
    else:
        click.echo("\n".join(_render(check)))
    # An answer from a later release must not pass a pipeline.
    return _EXIT_CODES.get(check.answer, _EXIT_CODES["too_early"])


async def _check(reader: IncidentReader, key: WorkloadKey, cluster: str | None, question: FixQuestion) -> FixCheck:
    return tables.only_check(key, await reader.fix_checks(key, [cluster] if cluster else [], question))


def _render(check: FixCheck) -> Iterator[str]:
    yield click.style(
        terminal.text(f"{check.namespace}/{check.kind}/{check.name} in cluster {check.cluster}"), bold=True
    )
    yield from layout.wrapped(check.summary)
    yield from layout.bullets(check.notes)
    sections = {"What changed": layout.bullets(tables.changes(check))}
    yield from layout.sections(sections | {"Versions": layout.table(tables.side_by_side(check))})
