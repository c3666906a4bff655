"""Flags that several commands share. Their names follow kubectl, and each has an INQUEST_* environment variable."""

import os
import re
import ssl
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from collector.alerts.config_check import load_checked_config
from collector.cli.output import logs
from collector.config.file import Config
from collector.query.filters import PARAMETERS, Parameter, storable
from collector.util.durations import parse_duration
from collector.util.errors import InquestError

F = TypeVar("F", bound=Callable[..., Any])

DEFAULT_CLUSTER = "default"
FILE = click.Path(path_type=Path, readable=False)
_SHORT_FLAGS = {"namespace": ["-n"], "selector": ["-l"]}
_NAMESPACE = re.compile(r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?")
_REFERENCE = re.compile(rf"{_NAMESPACE.pattern}/[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?")


def option(*names: str, **settings: Any) -> Callable[[F], F]:
    flag = next(name for name in names if name.startswith("--"))
    # --help shows a plain default. The help text itself describes a switch's or a computed default.
    settings["show_default"] = type(settings.get("default")) in (str, int) and settings["default"] != ""
    if settings.get("type") is FILE:
        settings.setdefault("metavar", "FILE")
    return click.option(*names, envvar="INQUEST_" + flag[2:].partition("/")[0].replace("-", "_").upper(), **settings)


def all_of(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Combines several options into one decorator."""

    def apply(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def is_on_command_line(name: str) -> bool:
    """A flag on the command line takes precedence over environment variables."""
    return click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE


def duration_type(flag: str, text: str) -> timedelta:
    if (duration := parse_duration("0s" if text == "0" else text)) is None:
        raise InquestError(f"{flag} is {text!r}; give a duration such as 0s, 30m or 2d")
    return duration


def data_folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share").expanduser() / "inquest"


def _read_token(context: click.Context, parameter: click.Parameter, path: Path | None) -> str | None:
    """No flag takes the token itself, because other users of the machine can read the command line."""
    try:
        text = path.read_text("utf-8-sig", "replace").strip() if path else os.environ.get("INQUEST_TOKEN", "").strip()
    except OSError as error:
        raise InquestError(f"cannot read {path}: {error.strerror}; check --token-file") from None
    if (path or text) and not re.fullmatch(r"[!-~]+", text):
        raise InquestError(f"{path or 'INQUEST_TOKEN'} has no valid token; use printable ASCII without spaces")
    return text or None


def _filter_option(parameter: Parameter) -> Callable[[F], F]:
    names = (*_SHORT_FLAGS.get(parameter.name, ()), f"--{parameter.name}", parameter.name)
    if parameter.is_switch:
        return option(*names, is_flag=True, help=parameter.help)
    return option(*names, metavar=parameter.metavar, multiple=parameter.repeats, help=parameter.help)


def _parse_namespaces(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(name.strip() for value in values for name in value.split(","))
    if invalid := [name for name in names if not _NAMESPACE.fullmatch(name)]:
        raise click.BadParameter(f"{invalid[0]!r} is not a valid namespace name")
    return names


def _check_reference(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    if value and not _REFERENCE.fullmatch(value):
        raise click.BadParameter(f"{value!r} is not a valid NAMESPACE/NAME")
    return value


def _check_ca_file(context: click.Context, parameter: click.Parameter, path: Path | None) -> Path | None:
    if path:
        try:
            ssl.create_default_context(cafile=path)
        except OSError as error:
            cause = "it holds no valid PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise InquestError(f"cannot use {path}: {cause}; check --kubelet-ca-file") from None
    return path


def _load_config(context: click.Context, parameter: click.Parameter, path: Path | None) -> Config:
    return load_checked_config(path)


def some_filters(*names: str) -> Callable[[F], F]:
    return all_of(*(_filter_option(parameter) for parameter in PARAMETERS if parameter.name in names))


def output(*formats: str) -> Callable[[F], F]:
    return option("-o", "--output", type=click.Choice(formats), default=formats[0], help="The output format.")


def token(purpose: str) -> Callable[[F], F]:
    help_text = f"{purpose}  [default: $INQUEST_TOKEN]"
    return option("--token-file", "token", type=FILE, callback=_read_token, help=help_text)


def cluster(default: str | None, purpose: str) -> Callable[[F], F]:
    return option("--cluster", metavar="NAME", default=default, type=storable, help=purpose)


database = option(
    "--database",
    metavar="URL-or-PATH",
    default=lambda: str(data_folder() / "inquest.db"),
    help="A SQLite file or a postgresql:// URL.  [default: ~/.local/share/inquest/inquest.db]",
)
config = option("--config", type=FILE, callback=_load_config, help="The configuration file.")
log_format = option("--log-format", type=click.Choice(logs.FORMATS), default="text", help="The log format.")
audit_log = option("--audit-log", type=FILE, help="Follow the API server's audit log, to name who evicted a pod.")
paths = click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=FILE)
kubeconfig = all_of(
    option("--kubeconfig", metavar="FILE", help="The kubeconfig file. In a pod, the default is the service account."),
    option("--context", metavar="NAME", help="The kubeconfig context to use."),
)
access = all_of(
    kubeconfig,
    option(
        "-n",
        "--namespace",
        "namespaces",
        metavar="NAME",
        multiple=True,
        callback=_parse_namespaces,
        help="Watch only this namespace. May be repeated.  [default: all]",
    ),
    option(
        "--kubelet",
        type=click.Choice(("auto", "direct", "proxy", "off")),
        default="auto",
        help="How to reach kubelets for usage samples. auto tries direct, then the API server's proxy if allowed.",
    ),
    option("--kubelet-ca-file", type=FILE, callback=_check_ca_file, help="More CAs for kubelets' certificates."),
    option(
        "--kubelet-ca-configmap",
        metavar="NAMESPACE/NAME",
        callback=_check_reference,
        help="A ConfigMap with more CAs for kubelets' certificates.",
    ),
    option(
        "--kubelet-insecure-as",
        metavar="NAMESPACE/NAME",
        callback=_check_reference,
        help="Do not verify kubelets' certificates, and send them only a 10-minute token of this service account.",
    ),
    option(
        "--kubelet-insecure-tls",
        is_flag=True,
        help="Do not verify kubelets' certificates, and send them Inquest's own credentials.",
    ),
    option("--logs/--no-logs", default=True, help="Fetch the last lines of a killed container's log.  [default: on]"),
)
filters = all_of(
    # Commands take IDs as arguments, so there is no --id.
    *(_filter_option(parameter) for parameter in PARAMETERS if parameter.name != "id"),
    click.option("-A", "--all-namespaces", is_flag=True, expose_value=False, hidden=True),
)
