"""The `inquest` command. Results go to standard output, logs and progress to standard error."""

import importlib
import os
import signal
import sys
from typing import NoReturn

import click

from collector.cli.output import logs, terminal
from collector.util.errors import InquestError

COULD_NOT_RUN = 2
_INTERRUPTED = 130
# Each command's module and summary. Modules are imported on demand: all of them together take over a second.
_COMMANDS = {
    "run": ("run", "Watch a cluster, and store and serve its incidents."),
    "serve": ("serve", "Serve incidents from a database or files, without watching a cluster."),
    "agent": ("agent", "Report a node's OOM kills from its kernel. Runs as a DaemonSet."),
    "doctor": ("doctor", "Check the set-up for `run`, and print a fix for each problem."),
    "demo": ("demo", "Try Inquest on recorded failures. Needs no cluster."),
    "analyze": ("analyze", "Find the incidents in kubectl dumps or recordings, and print them."),
    "import": ("import_", "Find the incidents in kubectl dumps or recordings, and store them."),
    "list": ("list_", "List stored incidents."),
    "watch": ("watch", "Print incidents as they happen."),
    "show": ("show", "Show one incident."),
    "forecasts": ("forecasts", "List forecast evictions and OOM kills, and how they turned out."),
    "pin": ("pin", "Protect an incident from deletion by retention."),
    "export": ("export", "Export incidents as JSON, YAML, CSV or a postmortem."),
    "verify": ("verify", "Check that an export is complete and unchanged."),
    "explain": ("explain", "Explain why a pod is not running, node by node."),
    "fit": ("fit", "Show how many replicas of a manifest would fit on the cluster."),
    "envelope": ("envelope", "Show a workload's usage, and recommend requests and limits."),
    "gate": ("gate", "Fail a CI job if a manifest requests too little or would not fit."),
    "check-fix": ("check_fix", "Say whether a workload's latest change stopped its failures."),
    "stats": ("stats", "Report time spent Pending, GPU allocation and failure counts."),
    "coverage": ("coverage", "Show when the cluster was watched, and when it was not."),
    "alerts": ("alerts", "Show, retry or discard undelivered alerts, or send a test alert."),
    "mcp": ("mcp", "Offer read-only tools to an assistant, over MCP."),
    "record": ("record", "Record a cluster's objects, events and usage to a file."),
    "schema": ("schema", "Print the JSON Schema of an export."),
    "db": ("db", "Upgrade, copy, back up or prune the database."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        try:
            command: click.Command = importlib.import_module(f"{__name__}.commands.{_COMMANDS[cmd_name][0]}").command
        except ModuleNotFoundError as error:
            if error.name in ("fcntl", "resource"):
                raise InquestError(f"`{cmd_name}` needs Linux or macOS; on Windows, run it in WSL") from None
            raise
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="kube-inquest", prog_name="inquest")
def inquest() -> None:
    """A flight recorder and investigator for Kubernetes pod failures."""


def main() -> NoReturn:
    if os.getpid() == 1:
        # The kernel drops a signal for which process 1 has no handler. A server sets its own once it has started.
        signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    logs.start()
    try:
        status = inquest.main(standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message(), err=True)
        status = COULD_NOT_RUN
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "inquest"
        status = _fail(f"{error.format_message().rstrip('.')}; see `{path} --help`")
    except InquestError as error:
        status = _fail(str(error), error.exit_code)
    except click.Abort:
        status = _INTERRUPTED
    except OSError as error:
        # Python would report the same failure again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        is_closed_pipe = isinstance(error, BrokenPipeError)
        status = 0 if is_closed_pipe else _fail(f"cannot write the output: {error.strerror or error}")
    sys.exit(status or 0)


def _fail(message: str, status: int = COULD_NOT_RUN) -> int:
    click.echo(f"inquest: {terminal.text(message)}", err=True)
    return status
