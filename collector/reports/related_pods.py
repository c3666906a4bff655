"""Builds the parts of an incident that involve other pods: the eviction ranking, the chain and the node's episode."""

from collections.abc import Iterator
from dataclasses import dataclass

from collector.incidents.model.bundle import Bundle, Incident
from collector.privacy.fields import HIDDEN
from collector.query.related import RelatedIncidents, WorkloadImpact
from collector.reports import linking
from collector.reports.table import Table, amount_cells, and_more, duration_cell
from collector.signals import names
from collector.util import humanize

_ROWS_SHOWN, _LINKS_SHOWN = 10, 20


@dataclass(frozen=True)
class PodRole:
    """The last cell of a ranking's row. HTML shows it as tags, and the other formats as text."""

    evicted: bool
    blame: list[str]
    exempt: bool

    def __str__(self) -> str:
        return ", ".join(["evicted"] * self.evicted + self.blame + ["exempt"] * self.exempt)


def ranking(bundle: Bundle) -> Table:
    """The first pods in the kubelet's eviction order, plus the evicted pod and the pods that caused the pressure."""
    if (eviction := bundle.eviction) is None:
        return Table()
    culprits = {"used the most": eviction.top_consumer, "grew fastest": eviction.fastest_growing}
    pod_names = [(pod.namespace, pod.name) for pod in eviction.ranking]
    rows, highlighted = list[tuple[object, ...]](), []
    for rank, pod in enumerate(eviction.ranking, 1):
        name = (pod.namespace, pod.name)
        evicted = bundle.pod is not None and (bundle.pod.namespace, bundle.pod.name) == name
        named = {label: other for label, other in culprits.items() if other and (other.namespace, other.name) == name}
        # Pods that the reader may not see all have the same name, so compare their usage too.
        blame = [label for label, other in named.items() if other.usage == pod.usage or pod_names.count(name) == 1]
        if evicted or blame:
            highlighted.append(len(rows))
        elif rank > _ROWS_SHOWN:
            continue
        amounts = amount_cells(names.unit(eviction.signal or ""), pod.usage, pod.request, pod.above_request)
        title = HIDDEN if pod.namespace == HIDDEN else "/".join(name)
        rows.append((rank, title, *amounts, pod.priority, PodRole(evicted, blame, pod.exempt)))
    heading = ("#", "Pod", "Usage", "Request", "Above request", "Priority", "")
    return Table(heading, rows, and_more(len(eviction.ranking) - len(rows), " in the JSON export"), highlighted)


def chain(bundle: Incident, related: RelatedIncidents) -> tuple[list[tuple[int, Incident]], str]:
    """Returns the incidents to show, each with its depth, and a note on the omitted ones."""
    shown = [link for index, link in enumerate(related.chain) if index < _LINKS_SHOWN or link[1].id == bundle.id]
    return shown, and_more(len(related.chain) - len(shown), ", or even more" * related.may_be_cut)


def episode(related: RelatedIncidents) -> Iterator[str]:
    if not related.episode:
        return
    first, last = related.episode[0], related.episode[-1]
    # The latest incident has the most complete record of the episode.
    latest = last.episode
    if latest is None or (last is first and latest.kind == "pressure"):
        return
    descriptions = {"loss": "the node was lost", "shutdown": "the node shut down"}
    kind = latest.condition or descriptions.get(latest.kind, "the node was drained")
    trigger = f" ({latest.trigger.replace('_', ' ')})" if latest.trigger else ""
    span = f" in {humanize.duration(last.first_seen - first.first_seen)}" if last is not first else ""
    pods, start = humanize.plural(len(related.episode), "pod"), humanize.timestamp(latest.started_at)
    at_least = "at least " * related.may_be_cut
    yield f"Node {latest.node} lost {at_least}{pods}{span}. The episode began at {start}: {kind}{trigger}."
    facts = (latest.pool and f"pool {latest.pool}", latest.instance_type, "spot" if latest.spot else None)
    if described := ", ".join(filter(None, facts)):
        yield f"Node details: {described}."
    events = dict.fromkeys(event for other in related.episode if other.episode for event in other.episode.events)
    yield from list(events)[:_ROWS_SHOWN]
    if len(events) > _ROWS_SHOWN:
        yield f"The JSON export has {humanize.plural(len(events) - _ROWS_SHOWN, 'more event')} of the node."


def shared_episode(related: RelatedIncidents) -> str | None:
    """Returns the episode's ID, if the episode removed more than one pod."""
    return related.episode[-1].episode.id if len(related.episode) > 1 and related.episode[-1].episode else None


def recovery(related: RelatedIncidents) -> Table:
    if all(impact.workload.startswith("Pod/") for impact in related.impacts):
        return Table()
    episode_id, rows = shared_episode(related), []
    for impact in related.impacts:
        in_namespace = linking.Link(impact.namespace, linking.to_incidents(namespace=impact.namespace))
        workload = linking.Link(impact.workload, linking.to_workload(impact.namespace, impact.workload))
        lost = linking.Link(
            f"{impact.pods:,}", linking.to_workload(impact.namespace, impact.workload, episode=episode_id)
        )
        rows.append((in_namespace, workload, lost, _recovered(impact)))
    return Table(("Namespace", "Workload", "Pods lost", "Ready again"), rows)


def _recovered(impact: WorkloadImpact) -> str:
    if impact.seconds is not None:
        return f"{'each within' if impact.pods > 1 else 'after'} {duration_cell(impact.seconds)}"
    if impact.workload.startswith("Pod/"):
        return "no known controller replaces this pod"
    return f"{impact.recovered:,} of {impact.pods:,} so far" if impact.recovered else "not seen yet"
