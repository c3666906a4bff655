import asyncio
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from collector import clock, wording
from collector.cli import cluster, detail, documents, options, terminal
from collector.cli.planning import node_shape, read_manifests
from collector.errors import InquestError
from collector.placement import units
from collector.placement.fitting import Fit, Fitter, Growth
from collector.placement.inventory import LATEST, Inventory
from collector.reports import sheets

MAX_REPLICAS = 5000
_PLACES_SHOWN = 12


@click.command("fit")
@options.option(
    "-f",
    "--filename",
    "filenames",
    metavar="FILE",
    required=True,
    multiple=True,
    type=click.Path(path_type=Path, readable=False),
    help="Manifests, or - for standard input.",
)
@options.option(
    "--replicas", type=click.IntRange(0, MAX_REPLICAS), metavar="N", help="In place of each manifest's own count."
)
@options.option(
    "--node-shape",
    "shape",
    metavar="SHAPE",
    help="A node that an autoscaler could add: a node's name, a Node's manifest, or cpu=8,memory=32Gi,label:pool=gpu.",
)
@options.option("--max-new-nodes", type=click.IntRange(0, MAX_REPLICAS), default=100, show_default=True, metavar="N")
@cluster.flags
@options.output("text", "wide", *documents.FORMATS)
def command(output: str, **flags: Any) -> int:
    """Say how many replicas of each workload would fit, where, and what stops the next. Exits 1 if not all do.

    The replicas are counted on top of what runs now. Nothing is created.
    """
    fits = asyncio.run(_fit(**flags))
    all_fit = all(each.fit == each.replicas for each in fits)
    if output in documents.FORMATS:
        documents.write({"all_fit": all_fit, "workloads": fits}, output)
    else:
        click.echo("\n\n".join("\n".join(_render(each, wide=output == "wide")) for each in fits))
    return 0 if all_fit else 1


async def _fit(
    filenames: tuple[Path, ...],
    replicas: int | None,
    shape: str | None,
    max_new_nodes: int,
    namespace: str | None,
    **where: Any,
) -> list[Fit]:
    inventory = Inventory()
    async with cluster.view(**where) as view:
        plan = read_manifests(filenames, namespace or view.namespace)
        await cluster.read(view, inventory.observe)
    now = plan.added_to(inventory.at(LATEST))
    if not now.nodes and shape is None:
        raise InquestError("the cluster has no nodes; give --nodes a dump that has them, or a --node-shape")
    if too_many := [each for each in plan.manifests if replicas is None and not 0 <= each.replicas <= MAX_REPLICAS]:
        raise InquestError(
            f"{too_many[0]} asks for {too_many[0].replicas:,} replicas; give --replicas, up to {MAX_REPLICAS:,}"
        )
    fitter = Fitter(now, at=clock.now(), growth=Growth(node_shape(shape, now), max_new_nodes) if shape else None)
    return [fitter.fit(manifest, replicas) for manifest in plan.manifests]


def _render(fit: Fit, *, wide: bool) -> Iterator[str]:
    grown = f", with {wording.plural(fit.new_nodes, 'new node')}" if fit.new_nodes else ""
    verdict = (
        f"{fit.namespace}/{fit.kind}/{fit.name}: {fit.fit:,} of {wording.plural(fit.replicas, 'replica')} "
        f"{'fits' if fit.fit == 1 else 'fit'}{grown}"
    )
    yield click.style(terminal.text(verdict), bold=True, fg="green" if fit.fit == fit.replicas else "red")
    yield terminal.text(f"Each requests {units.show_all(fit.requests) or 'nothing'}.")
    places = [f"{count} on {node}" for node, count in fit.placements.items()]
    shown = places if wide else places[:_PLACES_SHOWN]
    if places:
        more = [f"the rest on {len(places) - len(shown):,} more nodes"] * (len(shown) < len(places))
        yield from detail.wrapped(f"Where: {wording.listing(shown + more)}.")
    found = fit.next
    accelerator = [f"{found.accelerator.finding}: {found.accelerator.detail}."] if found and found.accelerator else []
    yield from detail.sections(
        {
            "The next is refused": detail.bullets(fit.refusals),
            "What stops the next": detail.table(sheets.table(fit.nodes, wide=wide)),
            "Accelerator": detail.bullets(accelerator),
            "For the next": detail.bullets([*map(str, found.remedies), *found.would_not_help] if found else ()),
            "Not checked": detail.bullets(fit.unchecked),
        }
    )
