"""One failure is one incident: a pod's wait, its removal, one container's kills, or a controller's refusals.

An episode gathers the evidence that belongs together and says when it began and ended. The rules name its cause.
"""

from datetime import datetime

from collector.incidents.episodes import creation, kills, removal, wait
from collector.incidents.evidence.dossier import Dossier
from collector.incidents.evidence.events import EventRecord
from collector.incidents.finding import Finding

_EPISODES = (wait, removal, kills, creation)


def opens_a_case(event: EventRecord) -> bool:
    """Whether the event tells of a failure by itself. The others are kept in case one follows."""
    return any(episode.is_opened_by(event) for episode in _EPISODES)


def findings(dossier: Dossier) -> list[Finding]:
    return [finding for episode in _EPISODES for finding in episode.findings(dossier)]


def failure_times(dossier: Dossier) -> list[datetime]:
    """The moments at which the node's state matters."""
    removed = removal.find(dossier)
    return sorted({*kills.times(dossier), *([removed.at] if removed else [])})


def turning_points(dossier: Dossier) -> list[datetime]:
    """The few of those moments whose whole curve is kept."""
    removed = removal.find(dossier)
    return sorted({*kills.turning_points(dossier), *([removed.at] if removed else [])})
