"""Builds the content of a postmortem from a set of incidents. The templates turn it into HTML or Markdown."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from collector.incidents.model.bundle import Bundle
from collector.query import grouping
from collector.query.grouping import GroupKey
from collector.reports import titles
from collector.reports.evictors import EvictorCounts
from collector.reports.impact_totals import ImpactTotals
from collector.reports.table import Table, and_more
from collector.reports.totals import LatestGaps, Totals
from collector.reports.watched import Watch
from collector.util import humanize
from collector.util.errors import InquestError

MAX_INCIDENTS = 50_000
_MAX_BUNDLES, _MAX_FINDINGS, _MAX_ROWS, _MAX_ENTRIES, _MAX_MAIN_FINDINGS = 500, 40, 100, 300, 5
_LOG_LINES = 15
_WATCH_UNKNOWN = "This report is made from files, so it does not show which times were watched."


@dataclass(frozen=True)
class PostmortemItem:
    number: int
    bundle: Bundle
    count: int  # Above 1, the bundle represents a group of similar incidents.
    caused_by: str | None  # Such as "finding 2", if the report shows the incident that caused this one.
    evicted_by: str

    @property
    def subject(self) -> str:
        bundle = self.bundle
        workload = titles.in_namespace(bundle.namespace, grouping.group_key_of(bundle).family)
        group = f"{self.count:,} similar incidents in {workload}"
        return group if self.count > 1 else titles.subject(bundle)

    @property
    def evidence(self) -> list[str]:
        return [step for step in self.bundle.reasoning if step not in self.bundle.ruled_out]

    @property
    def ruled_out(self) -> list[str]:
        return self.bundle.ruled_out + (self.bundle.scheduling.would_not_help if self.bundle.scheduling else [])

    @property
    def follow_ups(self) -> list[str]:
        """Omits the next steps that only say what would not help."""
        return [step for step in self.bundle.next_steps if step not in self.ruled_out]

    @property
    def log(self) -> str:
        return "\n".join(line for log in self.bundle.evidence.logs[-1:] for line in log.text.splitlines()[-_LOG_LINES:])


@dataclass(frozen=True)
class Postmortem:
    title: str
    summary: list[str]
    main_findings: list[PostmortemItem]
    notes: list[str]
    impact: Table
    replicas: Table
    timeline: Table
    findings: list[PostmortemItem]
    omitted: str
    ruled_out: dict[str, str]  # Maps a sentence to the findings that it applies to, as `follow_ups` does.
    gaps: Table
    no_gaps: str  # What to say if `gaps` is empty.
    follow_ups: dict[str, str]


@dataclass
class PostmortemBuilder:
    """Takes one bundle at a time. To save memory, keeps in full only the bundles that the report may show."""

    since: datetime | None = None
    until: datetime | None = None
    keep_brief: bool = False
    watch: Watch | None = None  # None for a report made from files, which do not say what was watched.
    _gaps: LatestGaps = field(default_factory=lambda: LatestGaps(_MAX_ROWS))
    _totals: Totals = field(default_factory=Totals)
    _impacts: ImpactTotals = field(default_factory=ImpactTotals)
    _bundles: dict[str, Bundle] = field(default_factory=dict)
    _group_sizes: Counter[GroupKey] = field(default_factory=Counter)
    _evictors: EvictorCounts = field(default_factory=EvictorCounts)

    def add(self, bundle: Bundle) -> None:
        if self._totals.incidents == MAX_INCIDENTS:
            raise InquestError(f"a report holds at most {MAX_INCIDENTS:,} incidents; select fewer with --since or -n")
        self._totals.add(bundle, key := grouping.group_key_of(bundle))
        self._gaps.add(bundle.gaps)
        if self.keep_brief or grouping.state_of(bundle) is not grouping.IncidentState.BRIEF:
            self._impacts.add(bundle)
            self._group_sizes[key] += 1
            self._evictors.add(bundle)
            # Half of the room is reserved for the first incident of each group.
            room = _MAX_BUNDLES if self._group_sizes[key] == 1 else _MAX_BUNDLES / 2
            if self._group_sizes[key] < grouping.MIN_GROUP_SIZE and len(self._bundles) < room:
                self._bundles[bundle.id] = bundle

    def finish(self) -> Postmortem:
        totals, sizes = self._totals, self._group_sizes
        findings = self._findings(grouping.representatives(self._bundles.values(), sizes))
        hidden = sum(1 if size >= grouping.MIN_GROUP_SIZE else size for size in sizes.values()) - len(findings)
        brief_waits = totals.incidents - sizes.total()
        omitted = [f"{hidden:,} smaller or older findings are counted but not shown."] * bool(hidden)
        omitted += [f"Not shown: {titles.brief_waits(brief_waits)}."] * bool(brief_waits)
        self._gaps.add(self.watch.gaps if self.watch else ())
        self._gaps.finish()
        return Postmortem(
            title=_title(totals, findings),
            summary=list(self._summary(totals, len(self._gaps))),
            main_findings=_main_findings(findings),
            notes=list(totals.notes),
            impact=_impact(totals, sizes),
            replicas=self._impacts.table(_MAX_ROWS),
            timeline=_timeline(findings),
            findings=findings,
            omitted=" ".join(omitted),
            ruled_out=_findings_by_sentence((text, finding) for finding in findings for text in finding.ruled_out),
            gaps=_gaps(self._gaps),
            no_gaps="No gap was recorded." if self.watch else _WATCH_UNKNOWN,
            follow_ups=_findings_by_sentence((text, finding) for finding in findings for text in finding.follow_ups),
        )

    def _findings(self, rows: Iterable[grouping.Representative]) -> list[PostmortemItem]:
        largest = sorted(rows, key=lambda row: -row.count)
        shown = sorted(largest[:_MAX_FINDINGS], key=lambda row: (row.incident.first_seen, bool(row.incident.caused_by)))
        labels = {row.incident.id: f"finding {number}" for number, row in enumerate(shown, 1)}
        return [
            PostmortemItem(
                number,
                self._bundles[row.incident.id],
                row.count,
                labels.get(row.incident.caused_by or ""),
                evicted_by=self._evictors.phrase(self._bundles[row.incident.id], row.count),
            )
            for number, row in enumerate(shown, 1)
        ]

    def _summary(self, totals: Totals, gaps: int) -> Iterator[str]:
        bounds = [f"{word} {_time(at)}" for word, at in (("from", self.since), ("until", self.until)) if at]
        if bounds:
            yield f"This report covers the period {' '.join(bounds)}."
        if totals.period is None:
            yield "No incident was recorded."
        else:
            counts = [
                humanize.plural(count, _lower_first(kind.label)) for kind, count in totals.categories.most_common()
            ]
            first, last = totals.period
            when = f"at {_time(first)}" if first == last else f"between {_time(first)} and {_time(last)}"
            clusters = sorted({key.cluster for key in totals.groups})
            yield f"Inquest recorded {humanize.and_list(counts)} in cluster {humanize.and_list(clusters)}, {when}."
        if totals.unresolved:
            yield f"{humanize.plural(totals.unresolved, 'incident')} had no recorded end."
        if totals.uncertain:
            yield f"The cause of {humanize.plural(totals.uncertain, 'incident')} is uncertain."
        if (watch := self.watch) and watch.period and watch.unwatched:
            length = watch.period[1] - watch.period[0]
            part = f"{humanize.duration(watch.unwatched)} of the period's {humanize.duration(length)}"
            share = f"{watch.unwatched / length:.0%}" if watch.unwatched > length / 100 else "under 1%"
            where = " in at least one cluster" if watch.has_several_clusters else ""
            missing = f"{part} ({share})" if length > timedelta(seconds=1) else "that time"
            yield f"Inquest has no record of {missing}{where}, so incidents may be missing."
        if gaps:
            yield f"The evidence has {humanize.plural(gaps, 'gap')}, listed below."
        if gaps and not watch:
            yield _WATCH_UNKNOWN


def _title(totals: Totals, findings: Sequence[PostmortemItem]) -> str:
    roots = [finding for finding in findings if not finding.caused_by]
    if len(roots) == 1:
        rest = totals.incidents - roots[0].count
        others = f", and {humanize.plural(rest, 'more incident')}" if rest else ""
        return f"{roots[0].subject}: {_lower_first(roots[0].bundle.cause.label)}{others}"
    places = sorted({key.namespace or key.family for key in totals.groups})
    nodes = "" if all(key.namespace for key in totals.groups) else " and nodes"
    where = humanize.and_list(places) if len(places) <= 3 else f"{len(places):,} namespaces{nodes}"
    return f"{humanize.plural(totals.incidents, 'incident')} in {where}" if totals.incidents else "No incidents"


def _main_findings(findings: Sequence[PostmortemItem]) -> list[PostmortemItem]:
    """The largest findings that no other finding caused, at most one for each group."""
    by_group: dict[GroupKey, PostmortemItem] = {}
    for finding in sorted(findings, key=lambda finding: -finding.count):
        if not finding.caused_by:
            by_group.setdefault(grouping.group_key_of(finding.bundle), finding)
    return list(by_group.values())[:_MAX_MAIN_FINDINGS]


def _impact(totals: Totals, keys: Collection[GroupKey]) -> Table:
    groups = ((key, group) for key, group in totals.groups.items() if key in keys)
    largest = sorted(groups, key=lambda item: -item[1].incidents)[:_MAX_ROWS]
    rows = []
    for key, group in sorted(largest, key=lambda item: item[1].began):
        workload = titles.in_namespace(
            key.namespace, key.family if group.incidents > 1 else group.workload or key.family
        )
        counts = f"{group.pods:,}", f"{group.occurrences:,}"
        rows.append((workload, group.cause.label, *counts, group.began, group.duration, group.replaced))
    heading = ("Workload", "What happened", "Pods", "Occurrences", "Start", "Duration", "Replaced")
    return Table(heading, rows, and_more(len(keys) - len(rows), " with fewer incidents"))


def _timeline(findings: Sequence[PostmortemItem]) -> Table:
    """Merges the findings' timelines. A node's event is in the timeline of each of its pods, but gets one row."""
    is_finding: dict[tuple[datetime, str, str], bool] = {}
    for finding in findings:
        bundle = finding.bundle
        for entry in bundle.timeline:
            subject = f"node {bundle.node}" if entry.source == "node" and bundle.node else titles.subject(bundle)
            is_finding.setdefault((entry.at, subject, entry.text), False)
        verdict = f"Finding {finding.number}: {_lower_first(bundle.cause.label)}"
        is_finding[bundle.first_seen.replace(microsecond=0), finding.subject, verdict] = True
    # A timeline that is too long keeps the findings, and the rows nearest to them in time.
    times = [row[0] for row in is_finding if is_finding[row]]
    nearest = sorted(is_finding, key=lambda row: (not is_finding[row], min(abs(row[0] - at) for at in times)))
    kept = set(nearest[:_MAX_ENTRIES])
    rows = sorted((row for row in is_finding if row in kept), key=lambda row: (row[0], is_finding[row]))
    note = and_more(len(is_finding) - len(rows), " entries in the JSON export")
    highlighted = {index for index, row in enumerate(rows) if is_finding[row]}
    return Table(("Time", "Subject", "What happened"), rows, note, highlighted)


def _gaps(gaps: LatestGaps) -> Table:
    rows = []
    for gap in gaps.latest():
        length = humanize.duration(gap.end - gap.start) if gap.end else "ongoing"
        rows.append((gap.start, length, titles.gap_source(gap), gap.reason))
    return Table(("Start", "Duration", "Source", "Reason"), rows, and_more(len(gaps) - len(rows), " before these"))


def _findings_by_sentence(items: Iterator[tuple[str, PostmortemItem]]) -> dict[str, str]:
    by_text: defaultdict[str, list[str]] = defaultdict(list)
    for text, finding in items:
        by_text[text].append(str(finding.number))
    return {text: f"finding{'s' * (len(numbers) > 1)} {', '.join(numbers)}" for text, numbers in by_text.items()}


def _time(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S} UTC"


def _lower_first(words: str) -> str:
    return words if words[1].isupper() else words[0].lower() + words[1:]
