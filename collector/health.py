"""What keeps the daemon from being ready, by component."""

import logging

log = logging.getLogger(__name__)


class Health:
    def __init__(self) -> None:
        self._problems: dict[str, str] = {}
        self._failing: set[str] = set()

    @property
    def problems(self) -> dict[str, str]:
        return dict(self._problems)

    def busy(self, component: str, doing: str) -> None:
        if component not in self._failing:
            self._problems[component] = doing

    def failing(self, component: str, problem: str) -> None:
        """Logged once for each outage, however often it is retried."""
        if component not in self._failing:
            log.warning("%s: %s; retrying until it is back", component, problem)
        self._failing.add(component)
        self._problems[component] = problem

    def well(self, component: str) -> None:
        if component in self._failing:
            log.info("%s: recovered", component)
        self._failing.discard(component)
        self._problems.pop(component, None)
