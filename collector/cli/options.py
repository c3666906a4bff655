"""Flags that several commands share. They follow kubectl, and each has an INQUEST_* variable."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from collector import config as configuration
from collector.incidents.causes import Category
from collector.store.filters import storable

F = TypeVar("F", bound=Callable[..., Any])

DEFAULT_CLUSTER = "default"
_NAMESPACE = re.compile(r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?")


def option(*names: str, **settings: Any) -> Callable[[F], F]:
    flag = next(name for name in names if name.startswith("--"))
    return click.option(*names, envvar="INQUEST_" + flag[2:].partition("/")[0].replace("-", "_").upper(), **settings)


def all_of(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _default_database() -> str:
    return str(Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share").expanduser() / "inquest" / "inquest.db")


def _namespaces(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(name.strip() for each in given for name in each.split(","))
    if wrong := [name for name in names if not _NAMESPACE.fullmatch(name)]:
        raise click.BadParameter(f"{wrong[0]!r} is not the name of a namespace")
    return names


def _cluster_name(context: click.Context, parameter: click.Parameter, name: str | None) -> str | None:
    return name and storable(name)


def output(*formats: str) -> Callable[[F], F]:
    return option(
        "-o", "--output", type=click.Choice(formats), default=formats[0], show_default=True, help="The format."
    )


def cluster(default: str | None, explanation: str) -> Callable[[F], F]:
    return option(
        "--cluster", metavar="NAME", default=default, show_default=True, callback=_cluster_name, help=explanation
    )


database = all_of(
    option(
        "--database",
        metavar="URL-or-PATH",
        default=_default_database,
        help="A SQLite file or a postgresql:// URL.  [default: ~/.local/share/inquest/inquest.db]",
    )
)
config = all_of(
    option(
        "--config",
        type=click.Path(path_type=Path, readable=False),
        metavar="FILE",
        callback=lambda _context, _parameter, path: configuration.load(path),
        help="The configuration file.",
    )
)
listen = all_of(
    option("--listen", metavar="HOST:PORT", default="127.0.0.1:8080", show_default=True, help="Where to serve HTTP.")
)
paths = all_of(
    click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
)
kubeconfig = all_of(
    option("--kubeconfig", metavar="FILE", help="As for kubectl. In a pod with none, its service account is used."),
    option("--context", metavar="NAME", help="The kubeconfig's context."),
)
access = all_of(
    kubeconfig,
    option(
        "-n",
        "--namespace",
        "namespaces",
        metavar="NAME",
        multiple=True,
        callback=_namespaces,
        help="Watch only these namespaces; may be repeated.  [default: all]",
    ),
    option(
        "--kubelet",
        type=click.Choice(("auto", "direct", "proxy", "off")),
        default="auto",
        show_default=True,
        help="How to reach kubelets for node signals. auto tries directly, then the API server's proxy if allowed.",
    ),
    option("--kubelet-insecure-tls", is_flag=True, help="Do not verify kubelets' certificates."),
    option("--logs/--no-logs", default=True, help="Fetch the last lines of a killed container's log.  [default: on]"),
)
filters = all_of(
    option("--since", metavar="WHEN", help="An age (2h), a date or a time. Incidents that overlap the period match."),
    option("--until", metavar="WHEN", help="Likewise. A date means the end of that day, in UTC."),
    option("-n", "--namespace", metavar="NAME", multiple=True, help="This and those below may be repeated."),
    click.option("-A", "--all-namespaces", is_flag=True, expose_value=False, hidden=True),
    option(
        "--workload", metavar="[KIND/]NAME", multiple=True, help="The pod's top owner, such as deployment/checkout."
    ),
    option("--pod", metavar="NAME", multiple=True),
    option("--node", metavar="NAME", multiple=True),
    option("--category", metavar="NAME", multiple=True, help=", ".join(Category) + "."),
    option("--cause", metavar="NAME", multiple=True, help="Such as memory_limit or unschedulable."),
    option("--episode", metavar="ID", multiple=True, help="All that one node's pressure, drain or loss took."),
    option("--cluster", metavar="NAME", multiple=True),
)
