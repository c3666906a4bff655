"""The configuration file."""

import re
from pathlib import Path
from typing import Annotated

import msgspec
import yaml

from collector.alert_settings import Alerts
from collector.errors import InquestError, one_line
from collector.incidents.redaction import MAX_TEXT, Redactor

_MAX_BYTES = 2**20


class Section(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    pass


class Redaction(Section, frozen=True):
    patterns: tuple[str, ...] = ()


class Sampling(Section, frozen=True):
    # The kubelet refreshes its figures about this often.
    interval_seconds: Annotated[float, msgspec.Meta(ge=0.1, le=60)] = 10
    calm_interval_seconds: Annotated[float, msgspec.Meta(ge=0.1, le=60)] = 30
    max_per_second: Annotated[float, msgspec.Meta(ge=0.1, le=10_000)] = 100
    timeout_seconds: Annotated[float, msgspec.Meta(ge=0.1, le=60)] = 8
    concurrency: Annotated[int, msgspec.Meta(ge=1, le=512)] = 32


class Logs(Section, frozen=True):
    lines: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 100
    max_bytes: Annotated[int, msgspec.Meta(ge=256, le=MAX_TEXT)] = 16_384
    max_per_second: Annotated[float, msgspec.Meta(ge=0.1, le=1000)] = 10


class Prometheus(Section, frozen=True):
    node_label: Annotated[str, msgspec.Meta(pattern=r"^[a-zA-Z_]\w*$")] = "node"
    timeout_seconds: Annotated[float, msgspec.Meta(ge=0.1, le=300)] = 20
    queries: dict[str, str] = {}


class Config(Section, frozen=True):
    redaction: Redaction = Redaction()
    sampling: Sampling = Sampling()
    logs: Logs = Logs()
    prometheus: Prometheus = Prometheus()
    alerts: Alerts = Alerts()

    def redactor(self) -> Redactor:
        return Redactor(self.redaction.patterns)


def load(path: Path | None) -> Config:
    if path is None:
        return Config()
    try:
        with path.open("rb") as file:
            text = file.read(_MAX_BYTES + 1)
        if len(text) > _MAX_BYTES:
            raise InquestError(f"{path} is larger than 1 MiB, which no configuration is; check --config")
        config = msgspec.convert(yaml.safe_load(text) or {}, Config)
    except OSError as error:
        raise InquestError(f"cannot read the configuration file {path}: {error.strerror}; check --config") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InquestError(
            f"{path} is not a valid configuration: {one_line(error)}; see docs/configuration.md"
        ) from None
    for index, pattern in enumerate(config.redaction.patterns):
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise InquestError(f"{path}: redaction.patterns[{index}] is not a regular expression: {error}") from None
    return config
