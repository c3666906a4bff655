"""`inquest record`: writes a cluster's observations to a recording."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from collector.cli.async_command import AsyncCommand
from collector.cli.flags import options
from collector.cli.output import logs, terminal
from collector.config.file import Config
from collector.observations import Tick
from collector.sources.files.recorder import Recorder, open_recorder
from collector.sources.live.cluster import ClusterAccess, connect
from collector.util import clock, humanize
from collector.util.durations import parse_duration
from collector.util.health import Health
from collector.util.tasks import abandoned_on, run_until, stop_event

log = logging.getLogger(__name__)

_FLUSH_SECONDS = 1


def _parse_duration(context: click.Context, parameter: click.Parameter, text: str | None) -> timedelta | None:
    if text is None:
        return None
    if not (duration := parse_duration(f"{text}s" if text.isdecimal() else text)):
        raise click.BadParameter(f"{text!r} is not a duration such as 90s or 1h30m")
    return duration


@click.command("record", cls=AsyncCommand)
@click.argument("path", metavar="[FILE]", default="-", type=options.FILE)
@options.option(
    "--duration", metavar="TIME", callback=_parse_duration, help="Stop after this long.  [default: at Ctrl-C]"
)
@options.access
@options.audit_log
@options.config
async def command(path: Path, duration: timedelta | None, config: Config, **access: Any) -> None:
    """Record a cluster's objects, events and usage, with secrets redacted, for `analyze` and `import`.

    A FILE that ends in .gz is compressed. Without a FILE, the recording goes to standard output.
    """
    logs.start("text")
    stop = stop_event()
    async with AsyncExitStack() as stack:
        async with abandoned_on(stop):
            live = await stack.enter_async_context(connect(ClusterAccess(config=config, **access)))
        if stop.is_set():
            log.info("stopped before recording began")
            return
        with open_recorder(path, config.redactor()) as recorder, terminal.progress("lines recorded:", None) as advance:
            length = f"for {humanize.duration(duration)}" if duration else "until Ctrl-C"
            log.info("recording %s %s", live.server, length)
            if duration:
                asyncio.get_running_loop().call_later(duration.total_seconds(), stop.set)
            await run_until(stop, live.observe(recorder, Health(), None), _keep_flushing(recorder, advance))
            recorder.observe(Tick(clock.now()))
    log.info("recorded %s", humanize.plural(recorder.lines, "line"))


async def _keep_flushing(recorder: Recorder, advance: Callable[[int], None]) -> None:
    while True:
        before = recorder.lines
        await asyncio.sleep(_FLUSH_SECONDS)
        recorder.flush()
        advance(recorder.lines - before)
