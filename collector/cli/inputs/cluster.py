"""Reads the cluster for `explain`, `fit` and `gate`, either live or from files."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from collector.cli.flags import options
from collector.cli.inputs import input_files
from collector.cli.output import terminal
from collector.observations import Observation
from collector.placement.references import Reference
from collector.sources.files import inputs
from collector.util.errors import InquestError

flags = options.all_of(
    options.kubeconfig,
    options.option(
        "--nodes",
        "paths",
        metavar="DUMP-OR-RECORDING",
        multiple=True,
        type=options.FILE,
        help="Read the cluster from this file instead of the API server. May be repeated.",
    ),
    options.option("-n", "--namespace", metavar="NAME", help="The default namespace.  [default: the context's]"),
)


class ClusterView(Protocol):
    @property
    def namespace(self) -> str: ...

    async def observe(self, observe: Callable[[Observation], None], *, events_of: str | None = None) -> None: ...

    async def get(self, wanted: Reference) -> dict[str, Any] | None: ...

    def daemon_sets(self) -> list[dict[str, Any]]:
        """The DaemonSets of a dump, which may lack their pods."""


class _FileView:
    namespace = "default"

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths

    async def observe(self, observe: Callable[[Observation], None], *, events_of: str | None = None) -> None:
        for observation in input_files.with_progress(inputs.observations, inputs.find(self._paths)):
            observe(observation)

    async def get(self, wanted: Reference) -> dict[str, Any] | None:
        return next(filter(wanted.matches, inputs.documents(inputs.find(self._paths))), None)

    def daemon_sets(self) -> list[dict[str, Any]]:
        # This is a second pass: standard input cannot be read again, and the first pass reported any damage.
        with suppress(InquestError):
            files = inputs.find([path for path in self._paths if path.is_file() or path.is_dir()])
            return [document for document in inputs.documents(files) if document["kind"] == "DaemonSet"]
        return []


@asynccontextmanager
async def view(kubeconfig: str | None, context: str | None, paths: Sequence[Path]) -> AsyncIterator[ClusterView]:
    if paths:
        yield _FileView(paths)
        return
    # Imported here, because aiohttp is slow to load.
    from collector.sources.live.list_once import list_cluster

    async with list_cluster(kubeconfig, context) as lister:
        yield lister


async def read(cluster: ClusterView, observe: Callable[[Observation], None], *, events_of: str | None = None) -> None:
    with terminal.progress("objects read:", None) as advance:

        def observe_and_count(observation: Observation) -> None:
            observe(observation)
            advance(1)

        await cluster.observe(observe if isinstance(cluster, _FileView) else observe_and_count, events_of=events_of)
