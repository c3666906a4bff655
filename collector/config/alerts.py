"""The `alerts` section of the configuration. A secret may be given as `file:PATH` or `env:NAME`."""

from typing import Annotated, Any, Literal

import msgspec

from collector.incidents.model.causes import Category, Cause, Severity

Duration = Annotated[str, msgspec.Meta(pattern=r"^(\d{1,9}(\.\d{1,9})?[smhdw])+$")]
# A sink's name is stored and is a metric label, so the name must not be a URL, which may hold a secret.
Name = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9][-A-Za-z0-9_.]{0,62}$")]
# The enums decode any string, but a route with a misspelled value must be refused.
_Category: Any = Literal[tuple(map(str, Category))]
_Cause: Any = Literal[tuple(map(str, Cause))]


class ConfigSection(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    pass


MAX_LOG_LINES = 20


class SinkSettings(ConfigSection, frozen=True, kw_only=True, tag_field="type"):
    """The keys that all sinks share. Each module in `collector.alerts.sinks` subclasses this struct."""

    name: Name | None = None
    headers: dict[str, str] = {}
    ca_file: str | None = None
    timeout_seconds: Annotated[float, msgspec.Meta(ge=0.1, le=120)] = 15
    log_lines: Annotated[int, msgspec.Meta(ge=0, le=MAX_LOG_LINES)] = 10  # Of the killed container, in an OOM alert.

    @property
    def route_name(self) -> str:
        return self.name or str(self.__struct_config__.tag)


class Match(ConfigSection, frozen=True, kw_only=True):
    cluster: str | tuple[str, ...] = ()
    namespace: str | tuple[str, ...] = ()
    team: str | tuple[str, ...] = ()
    labels: dict[str, str] = {}
    selector: str = ""
    category: _Category | tuple[_Category, ...] = ()
    cause: _Cause | tuple[_Cause, ...] = ()
    causes: Literal["all"] | None = None  # Opts in to the causes that were added after 0.1.0.
    forecasts: bool = False  # The route is for forecasts, and for no incident.


class RouteSettings(ConfigSection, frozen=True, kw_only=True):
    match: Match = Match()
    sinks: tuple[str, ...] | None = None
    severity: Severity | None = None
    after: Duration | None = None
    repeat: Duration | None = None
    continue_matching: bool = msgspec.field(default=False, name="continue")


class AlertSettings(ConfigSection, frozen=True, kw_only=True):
    # Left as read, because the sink types are in a higher layer. `collector.alerts.sinks.parse_sinks` checks them.
    sinks: Annotated[tuple[Any, ...], msgspec.Meta(max_length=100)] = ()
    routes: Annotated[tuple[RouteSettings, ...], msgspec.Meta(max_length=1000)] = ()
    default_sinks: tuple[str, ...] | None = None
    repeat: Duration = "15m"
    digest_after: Duration = "30s"
    give_up_after: Duration = "3d"
