import random
from collections import Counter
from datetime import timedelta

import pytest

from collector.incidents.model.bundle import Pin
from collector.query.filters import BadFilter, Filter, PageCursor
from collector.query.folding import folded
from collector.query.grouping import IncidentState, state_of
from collector.reports.charts import floor
from collector.state.workloads import Workload
from collector.store.batch import Batch
from collector.store.reader import Reader
from collector.store.retention.pins import Pins
from collector.store.retention.policy import Retention, RetentionPolicy
from collector.store.writer import Writer
from tests.support.incidents import incident, revised
from tests.support.objects import at, sample

DAY = 86_400


def parse_filter(**filters):
    return Filter.parse(at(0), **filters)


async def names(store, **filters):
    return sorted(
        bundle.pod.name for bundle in (await Reader(store).page(parse_filter(**filters), limit=1000)).incidents
    )


@pytest.fixture
async def labelled(store):
    await Writer(store).import_bundles(
        [
            incident("web", labels={"app": "web", "tier": "front"}, summary="It used 100% of its_limit."),
            incident("db", lasted=None, labels={"app": "db", "canary": ""}),
            incident("wait", cause="unschedulable", lasted=120),
            incident("long-wait", cause="unschedulable", lasted=121),
            incident("gone", withdrawn=True),
        ]
    )
    return store


async def test_selectors_states_and_text(labelled):
    expected = [
        ({"selector": ["app=web"]}, "web"),
        ({"selector": ["app in (web, db)", "tier!=front"]}, "db"),
        ({"selector": ["app notin (web)"]}, "db long-wait wait"),
        ({"selector": ["canary"]}, "db"),
        ({"selector": ["canary="]}, "db"),
        ({"selector": ["app, !canary"]}, "web"),
        ({"state": ["open"]}, "db"),
        ({"state": ["resolved"]}, "long-wait wait web"),
        ({"state": ["brief,withdrawn"]}, "gone wait"),
        ({"text": "WAIT long"}, "long-wait"),
        ({"text": '"used 100%"'}, "web"),
        ({"text": '"100% used"'}, ""),
        ({"text": "its_l%"}, ""),
    ]
    assert [(filters, " ".join(await names(labelled, **filters))) for filters, _ in expected] == expected


@pytest.mark.parametrize(
    "text", ["=web", "a=b=c", "a in b", "a in (b", "a,", "a=b c", "!a=b", "a=<b>", "a," * 30 + "a"]
)
def test_a_bad_selector_is_named(text):
    with pytest.raises(BadFilter, match=r"^selector "):
        parse_filter(selector=[text])


def test_a_filter_round_trips_through_its_query_parameters():
    given = parse_filter(
        since="2h", workload=["sts/db,web"], selector=["a=,!b,c notin (x,y),d"], text='x "y z" q"r', pinned=True
    )
    again = {name: [value for key, value in given.query() if key == name] for name, _ in given.query()}
    assert parse_filter(**again | {name: again[name][0] for name in ("since", "text", "pinned")}) == given


async def test_counts_and_pages_agree_with_counting_by_hand_through_revisions(store):
    rng = random.Random(5)

    def random_incident(number):
        return incident(
            f"p{number}",
            rng.choice((-1, -1, -1, -100)) * rng.randrange(5 * DAY),
            rng.choice((30, 3599, 3601, 3 * DAY)),
            cause=rng.choice(("unschedulable", "memory_limit", "api_eviction")),
            namespace="abc"[number % 3],
            workload=rng.choice(("web", "db")),
            node=rng.choice(("n1", "n2", None)),
            labels={"team": rng.choice("xy")},
            withdrawn=rng.random() < 0.1,
        )

    bundles = [random_incident(number) for number in range(300)]
    await Writer(store).import_bundles(bundles)
    bundles[:100] = [revised(random_incident(number)) for number in range(100)]
    await Writer(store).import_bundles(bundles)
    fields = {
        "cause": lambda bundle: bundle.cause,
        "node": lambda bundle: bundle.node,
        "state": state_of,
        "workload": lambda bundle: f"{bundle.namespace} {bundle.workload}",
        "label:team": lambda bundle: bundle.labels["team"],
    }
    for _ in range(60):
        since, until = sorted(at(-rng.randrange(6 * DAY) // (grain := rng.choice((1, 3600))) * grain) for _ in "ab")
        period = Filter(
            rng.choice((since, since, None)), rng.choice((until, None)), namespaces=rng.choice(((), ("a",)))
        )
        by, interval = (
            rng.choice(list(fields)),
            rng.choice((None, timedelta(minutes=7), timedelta(hours=3), timedelta(1))),
        )
        matching = [
            bundle
            for bundle in bundles
            if not bundle.withdrawn
            and bundle.resolved_at >= (period.since or bundle.resolved_at)
            and bundle.first_seen <= (period.until or bundle.first_seen)
            and bundle.namespace in (period.namespaces or "abc")
        ]
        counts = await Reader(store).counts(period, [by], interval=interval)
        assert counts.total == len(matching)
        assert {
            (row.start, " ".join(filter(None, row.key.values())) or None): row.count for row in counts.counts
        } == Counter(
            (
                interval and floor(max(bundle.first_seen, period.since or bundle.first_seen), interval),
                fields[by](bundle),
            )
            for bundle in matching
        )
        first = await Reader(store).page(period, limit=max(1, len(matching) - 3))
        rest = first.next and await Reader(store).page(period, limit=9, after=PageCursor.parse(first.next))
        newest_first = sorted(matching, key=lambda bundle: (bundle.first_seen, bundle.id), reverse=True)
        assert [bundle.id for bundle in first.incidents + (rest.incidents if rest else [])] == [
            bundle.id for bundle in newest_first
        ]


async def test_a_group_of_similar_incidents_is_one_row_and_hides_nothing_older(store):
    bundles = [
        incident("newest", 5000),
        *(incident(f"web-{n}", 1000 + n, workload="web") for n in range(2000)),
        *(incident(f"load-{n:04}", 500, cause="api_eviction") for n in range(12)),
        *(incident(f"db-{n}", 100 - n, workload="db") for n in range(2)),
        incident("waited", cause="unschedulable"),
    ]
    await Writer(store).import_bundles(bundles)
    reader = Reader(store)
    rows, older = await reader.grouped(Filter(without_brief=True), limit=5)
    assert ([row.count for row in rows], older) == ([1, 2000, 12, 1, 1], None)
    assert folded((await reader.page(Filter(without_brief=True), limit=5000)).incidents) == rows
    assert (await reader.grouped(Filter(), limit=5))[1]
    assert await reader.count(parse_filter(workload=["pod/load-*"])) == 12


async def test_a_pin_keeps_the_samples_around_its_chain_also_as_that_grows(store):
    cause = incident("cause", node="elsewhere")
    writer, reader = Writer(store), Reader(store)
    await writer.import_bundles([cause])
    await Pins(store).pin(cause, Pin(at(5), "for the review"))
    await writer.import_bundles([incident("effect", 10, caused_by=cause.id)])
    await writer.commit(Batch("test", samples=[sample(when).sample for when in (-DAY, -60, 60)]))
    await Retention(store, "test", RetentionPolicy()).apply(at(100 + DAY))
    (series,) = await reader.series("node-1", Filter())
    assert [when for when, _ in series.signals[0].points] == [at(-60), at(60)]
    assert (await reader.bundle(cause.id)).pin == Pin(at(5), "for the review")
    assert await names(store, pinned=True) == ["cause"]

    await Pins(store).unpin(cause)
    await Retention(store, "test", RetentionPolicy()).apply(at(100 + DAY))
    assert await reader.series("node-1", Filter()) == []


async def test_importing_an_older_revision_changes_nothing(store):
    first = incident("web", lasted=None)
    await Writer(store).import_bundles([revised(first, resolved_at=at(9))])
    assert await Writer(store).import_bundles([first]) == []
    assert state_of(await Reader(store).bundle(first.id)) is IncidentState.RESOLVED


@pytest.mark.parametrize("sets", [3, 100])
async def test_a_selector_pages_in_order_whether_few_sets_of_labels_meet_it_or_many(store, sets):
    bundles = [
        incident(
            f"p{n}", -100 * n, 5 * DAY if n % 7 == 0 else 1, labels={"app": "ab"[n % 2], "hash": str(n // 2 % sets)}
        )
        for n in range(200)
    ]
    await Writer(store).import_bundles(bundles)
    chosen, found, after = parse_filter(selector=["app=a", "hash!=1"], since="2h"), [], None
    while True:
        page = await Reader(store).page(chosen, limit=9, after=after)
        found += (bundle.id for bundle in page.incidents)
        if not (after := page.next and PageCursor.parse(page.next)):
            break
    assert found == [
        bundle.id
        for bundle in bundles
        if bundle.labels["app"] == "a" and bundle.labels["hash"] != "1" and bundle.resolved_at >= chosen.since
    ]
    assert await names(store, selector=["app=c"]) == []


async def test_the_longest_names_fit_the_widest_index(store):
    rng = random.Random(1)
    cluster, namespace, node, kind, name = (
        "".join(chr(rng.randrange(0x20000, 0x2A000)) for _ in range(500)) for _ in range(5)
    )
    bundle = incident("web", lasted=DAY, cluster=cluster, namespace=namespace, node=node)
    await Writer(store).import_bundles([revised(bundle, workload=Workload(kind, name))])
    assert await Reader(store).count(parse_filter(since="1h")) == 1
