"""Searches and folded pages, on both databases."""

import pytest
from msgspec.structs import replace

from collector.privacy.scope import Scope
from collector.query.filters import Filter
from collector.state.workloads import Workload
from collector.store.db import text_index
from collector.store.db.search import Search
from collector.store.incidents import counting, folded, listing
from collector.store.incidents.folded import FIRST_PAGE, Folding
from collector.store.reader import Reader
from collector.store.writer import Writer
from collector.web.paging import Paging
from collector.web.parameters import QueryParameters
from tests.support.incidents import incident
from tests.support.mixed import NO_CPU, NO_VOLUME
from tests.support.objects import at


def waiting(name, reason, **fields):
    return incident(name, lasted=600, cause="unschedulable", summary=f"Pod x waits: {reason.format(3)}.", **fields)


def job(name):
    return replace(incident(f"{name}-pod", namespace="ml", cause="preempted"), workload=Workload("Job", name))


@pytest.mark.parametrize("is_common", [False, True])
async def test_a_word_matches_by_its_meaning_or_its_text_with_or_without_the_index(store, monkeypatch, is_common):
    monkeypatch.setattr(text_index, "_MAX_MATCHES", 0 if is_common else 1000)
    killed = incident("api-1", workload="api", node="n1", id="abcdef" + "0" * 14)
    queued = "Job x waited 1h in LocalQueue ml. The last reason was: it needs 2 more GPUs."
    await Writer(store).import_bundles(
        [
            *(killed, waiting("pending-cpu", NO_CPU), waiting("volume", NO_VOLUME, namespace="data")),
            incident("pending-orders", 86_400, cause="probe_kill", node=None, summary="See abcdef."),
            incident("gang", lasted=600, cause="queued", summary=queued),
            *map(job, ("etl-1-orders", "etl-2-users")),
        ]
    )
    expected = [
        ({"text": "OOMKilled"}, "api-1"),
        ({"text": "CrashLoopBackOff"}, "api-1 pending-orders"),
        ({"text": "Pending"}, "gang pending-cpu pending-orders volume"),
        ({"text": "Pending FailedScheduling"}, "pending-cpu volume"),
        ({"text": "pending orders"}, "pending-orders"),
        ({"text": "No node fits the pod"}, "pending-cpu volume"),
        ({"text": "container_oom"}, "api-1"),
        ({"text": "abcdef"}, "api-1 pending-orders"),
        ({"text": "data/volume"}, "volume"),
        ({"text": "shop/volume"}, ""),
        ({"text": "shop/deploy/api node/n1"}, "api-1"),
        ({"text": "ml/Job/etl-*-users"}, "etl-2-users-pod"),
        ({"workload": ["job/etl-#-orders"]}, "etl-1-orders-pod"),
        ({"workload": ["job/etl-*"]}, "etl-1-orders-pod etl-2-users-pod"),
        ({"reason": "(# Insufficient cpu;"}, "pending-cpu"),
        ({"reason": '(persistentvolumeclaim "#" not found)'}, "volume"),
        ({"reason": "in LocalQueue ml...: it needs #"}, "gang"),
        ({"reason": "\\ ( [ * {1, ...: \0"}, ""),
    ]
    for given, names in expected:
        filters = Filter.parse(at(0), **given)
        found = (await Reader(store).page(filters, limit=9)).incidents
        assert " ".join(sorted(match.pod.name for match in found)) == names, given
        assert await Reader(store).count(filters) == len(found), given
    for text in ("OOMKilled", killed.id, "shop/api"):
        search = Search(store, Scope(namespaces=frozenset({"data"})), Filter.parse(at(0), text=text))
        assert ((await counting.count(search)).total, await listing.newest(search, 9, None)) == (0, [])


@pytest.mark.parametrize("folding", Folding)
async def test_pages_hold_each_incident_once_across_batches_and_lead_back_the_same_way(store, monkeypatch, folding):
    monkeypatch.setattr(folded, "_BATCH_SIZE", 14)
    bundles = [incident(f"p{n}", n // 3 * 1000, workload="web" if n % 5 else f"w{n}") for n in range(90)]
    await Writer(store).import_bundles(bundles)
    trail, shown = [Paging(FIRST_PAGE)], 0
    while True:
        rows, older = await Reader(store).grouped(Filter(), limit=3, folding=folding, position=trail[-1].position)
        for row in rows:
            period = (row.fold.oldest if row.fold else row.incident.first_seen), row.incident.first_seen
            same = [made for made in bundles if made.workload == row.incident.workload]
            assert not row.fold or row.count == sum(period[0] <= made.first_seen <= period[1] for made in same)
        shown += sum(row.count for row in rows)
        if older is None:
            break
        trail.append(Paging.of(QueryParameters({"page": trail[-1].older(older).values()})))
    assert (shown, len(trail[-1].newer_batches) > 1) == (90, True)
    assert [paging.newer for paging in trail] == [None, *trail[:-1]]


async def test_a_workload_that_fills_several_batches_does_not_push_another_failure_off_the_page(store, monkeypatch):
    monkeypatch.setattr(folded, "_BATCH_SIZE", 12)
    loop = [incident(f"web-{n}", 1000 * n, workload="web") for n in range(1, 41)]
    await Writer(store).import_bundles([*loop, incident("other")])
    rows, older = await Reader(store).grouped(Filter(), limit=5)
    assert ([row.count for row in rows], older) == ([40, 1], None)
