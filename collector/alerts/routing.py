"""Matches an incident against the routes, to find its sinks, its severity and its delay."""

from collections.abc import Collection, Sequence
from datetime import timedelta

import msgspec

from collector.config.alerts import AlertSettings, Match, RouteSettings
from collector.forecasts.model import Forecast
from collector.incidents.model import causes
from collector.incidents.model.bundle import Incident
from collector.incidents.model.causes import Cause, Severity
from collector.kube.selector_syntax import parse_selector
from collector.kube.selectors import Requirement, equalities
from collector.query.grouping import BRIEF_WAIT
from collector.util.durations import duration
from collector.util.errors import InquestError


class Rule(msgspec.Struct, frozen=True):
    severity: Severity
    after: timedelta
    repeat: timedelta


class Router:
    def __init__(self, settings: AlertSettings, sinks: Sequence[str]) -> None:
        _check_sinks_exist("alerts.default_sinks", settings.default_sinks, sinks)
        self._default_sinks = sinks if settings.default_sinks is None else settings.default_sinks
        self._default_repeat, self._routes = settings.repeat, []
        # The last route matches every incident, and sets nothing.
        for index, route in enumerate((*settings.routes, RouteSettings())):
            _check_sinks_exist(f"alerts.routes[{index}].sinks", route.sinks, sinks)
            self._routes.append((route, _label_requirements(f"alerts.routes[{index}].match", route.match)))

    def rules(self, incident: Incident) -> dict[str, Rule]:
        """The rule for each sink that gets the incident. The first matching route decides, unless it has `continue`."""
        default_severity: Severity | None = "critical" if is_unplanned_node_loss(incident) else incident.cause.severity
        rules: dict[str, Rule] = {}
        for route, requirements in self._routes:
            # A route with no sinks silences every cause, including the causes that are sent only on request.
            covers_cause = route.sinks == () or _requests_cause(route.match, incident.cause, default_severity)
            if route.match.forecasts or not (covers_cause and _matches(route.match, requirements, incident)):
                continue
            after = duration(route.after) if route.after else BRIEF_WAIT * incident.cause.is_wait
            repeat = duration(route.repeat or self._default_repeat)
            rule = Rule(route.severity or default_severity or "info", after, repeat)
            rules = dict.fromkeys(self._default_sinks if route.sinks is None else route.sinks, rule) | rules
            if not route.continue_matching:
                break
        return rules

    def forecast_severities(self, forecast: Forecast) -> dict[str, Severity]:
        """The severity for each sink that gets the forecast. Only the routes with `forecasts: true` count."""
        severities: dict[str, Severity] = {}
        for route, requirements in self._routes:
            if route.match.forecasts and _matches(route.match, requirements, forecast):
                sinks = self._default_sinks if route.sinks is None else route.sinks
                severities = dict.fromkeys(sinks, route.severity or "warning") | severities
                if not route.continue_matching:
                    break
        return severities


def is_opt_in(cause: Cause) -> bool:
    return cause in causes.OPT_IN_CAUSES


def is_unplanned_node_loss(incident: Incident) -> bool:
    """False for a node that announced its end, as a spot node does."""
    if episode := incident.episode:
        return episode.kind == "loss" and episode.trigger is None
    return incident.cause is Cause.NODE_LOST


def _requests_cause(match: Match, cause: Cause, default_severity: Severity | None) -> bool:
    if is_opt_in(cause):
        return match.causes == "all" or cause in _as_tuple(match.cause)
    # A route for a team's namespace should not send the team every drain.
    return bool(default_severity or match.category or match.cause)


def _matches(match: Match, requirements: Sequence[Requirement], incident: Incident | Forecast) -> bool:
    for field in ("cluster", "namespace", "team", "category", "cause"):
        if (allowed := getattr(match, field)) and getattr(incident, field) not in _as_tuple(allowed):
            return False
    return all(requirement.matches(incident.labels) for requirement in requirements)


def _as_tuple(one_or_many: str | tuple[str, ...]) -> tuple[str, ...]:
    return (one_or_many,) if isinstance(one_or_many, str) else one_or_many


def _label_requirements(path: str, match: Match) -> tuple[Requirement, ...]:
    try:
        return (*equalities(match.labels), *parse_selector(match.selector))
    except ValueError as error:
        raise InquestError(f"{path}.selector {error}; use the syntax of kubectl --selector") from None


def _check_sinks_exist(path: str, names: Collection[str] | None, known: Sequence[str]) -> None:
    if unknown := [name for name in names or () if name not in known]:
        raise InquestError(f"{path} names the unknown sink {unknown[0][:63]!r}; choose from {', '.join(known)}")
