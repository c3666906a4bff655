import json

import pytest
import yaml

from collector.config.file import load_config
from collector.incidents.engine.investigator import Investigator
from collector.observations import Listed, Tick
from collector.pipeline.pipeline import Pipeline
from collector.privacy.scope import Scope
from collector.query.filters import Filter, StatsQuery
from collector.redaction.redactor import Redactor
from collector.store.reader import Reader
from collector.store.retention.policy import Retention, RetentionPolicy
from collector.store.writer import Writer
from collector.usage.capacity.gpu_hours import FIGURES
from lab import queues as q
from tests.support import devices, objects, queues
from tests.support.documents import parse
from tests.support.placing import check
from tests.support.site import Site, output, write
from tests.support.usage import feed
from tests.usage.capacity.gpu_scenes import (
    GPU,
    H100,
    HOUR,
    T4,
    at,
    example,
    finetune,
    gpu_pod,
    h100_node,
    seen,
    watched,
)

PRICES = (("h100", 48), ("T4", 12))
only_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


class Viewer:
    scope = Scope(namespaces=frozenset({"vision"}))


async def stats(store, since=None, until=None, viewer=None, filters=None, **more):
    period = {"since": None if since is None else at(since), "until": None if until is None else at(until)}
    reader = Reader(store).for_viewer(viewer) if viewer else Reader(store)
    return await reader.stats(StatsQuery(at(1000), Filter(**period, **(filters or {})), **more))


def by_team(found):
    return {team.team: [getattr(team, name).gpu_hours for name in FIGURES] for team in found.gpu_hours.by_team}


def totals(found, field="gpu_hours"):
    return [getattr(getattr(found.gpu_hours.total, name), field) for name in FIGURES]


def hours(parts):
    return {name: part.gpu_hours for name, part in parts.items()}


@pytest.mark.slow(seconds=2)
async def test_the_example_of_the_docs_also_after_a_second_import(store):
    for _ in range(2):
        await feed(Writer(store), *example())
        found = await stats(store, gpu_model_day_cost=PRICES)
        assert by_team(found) == {"asr": [0, 48, 4, 20], "cv": [8, 0, 2.5, 0], "ai": [0, 0, 0, 0.5]}
        assert totals(found, "cost") == [4, 96, 9.25, 40.25]
    total = found.gpu_hours.total
    assert hours(total.stranded.by_cause) == {"cpu": 8}
    assert hours(total.for_node.by_cause) == {"no rejection seen": 4, "cpu": 2.5}
    assert hours(total.preempted.by_cause) == {"kueue": 20, "scheduler": 0.5}
    assert hours(total.preempted.by_model) == {H100: 20, T4: 0.5}
    assert (found.gpu_hours.unwatched_seconds, totals(found, "unwatched_gpu_hours")) == ({"test": HOUR}, [0, 0, 0.5, 8])
    shared = found.gpus[1]
    assert (shared.advertised.average, shared.advertised.average_units, shared.stranded.cost) == (2, 8, 4)

    early, late = await stats(store, 0, 5.5), await stats(store, 5.5, 20)
    assert (totals(early), totals(late)) == ([5, 16, 5.75, 16.5], [3, 32, 0.75, 4])
    assert late.gpu_hours.total.preempted.earlier_gpu_hours == 16

    own = await stats(store, viewer=Viewer())
    assert (by_team(own), own.gpus, [price.model for price in own.gpu_prices]) == ({"cv": [8, 0, 2.5, 0]}, [], [T4])
    assert list(by_team(await stats(store, filters={"workloads": (("job", "finetune"),)}))) == ["asr"]
    assert list(by_team(await stats(store, team_label="unit"))) == ["speech", "research", "ai"]

    await Retention(store, "test", RetentionPolicy(age=at(1) - at(0))).apply(at(9))
    assert totals(await stats(store, 0, 10))[1:] == [16, 0, 0]


@only_sqlite
async def test_a_model_without_a_price_is_not_priced_as_zero(store):
    await feed(Writer(store), *example())
    lost = (await stats(store, gpu_model_day_cost=PRICES[:1])).gpu_hours.total.preempted
    assert (lost.cost, lost.priced_cost, lost.unpriced_gpu_hours) == (None, 40, 0.5)
    assert totals(await stats(store, gpu_model_day_cost=PRICES[:1], gpu_day_cost=24), "cost") == [8, 96, 10.5, 40.5]


@only_sqlite
@pytest.mark.parametrize("hour", [2.5, 3.75, 6.5])
async def test_a_restart_changes_no_figure(store, hour):
    changes = [change for change in example() if hasattr(change, "object")]
    before = [change for change in changes if change.at < at(hour)]
    newest = {(change.resource, change.object.metadata.name): change for change in before}
    listed = [seen(change.manifest(), hour, "ADDED") for change in newest.values() if not change.deleted]
    await feed(Writer(store), *before, watched(0, hour))
    await feed(Writer(store), *listed, *changes[len(before) :], watched(hour, 10))
    assert by_team(await stats(store)) == {"asr": [0, 48, 4, 20], "cv": [10, 0, 2.5, 0], "ai": [0, 0, 0, 0.5]}
    assert (await stats(store)).gpu_hours.unmeasured_preemptions == 0


@only_sqlite
@pytest.mark.parametrize("restarts", [True, False])
async def test_a_wait_that_ended_unseen_counts_only_while_it_was_watched(store, restarts):
    first = [h100_node(), seen(gpu_pod("ai/lost", {GPU: "2"}, 1), 1), seen(finetune(), 1), watched(0, 2)]
    second = [Listed(at(5), "pods"), Listed(at(5), "workloads.kueue.x-k8s.io"), watched(5, 10)]
    for evidence in (first, second) if restarts else (first + second,):
        await feed(Writer(store), *evidence)
    assert totals(await stats(store)) == [0, 8, 2, 0]


@only_sqlite
async def test_a_live_wait_is_stored_again_as_it_goes_on(store):
    pipeline = Pipeline(Investigator("test", Redactor(), live=True), Writer(store))
    for observation in (seen(q.pending(finetune(), q.short_by(4)), 1), Tick(at(2)), watched(0, 3)):
        pipeline.observe(observation)
        await pipeline.flush()
        await pipeline.store_usage()
    assert hours((await stats(store)).gpu_hours.total.in_queue.by_cause) == {"quota": 16}


@only_sqlite
async def test_time_behind_a_gate_or_in_volcanos_queue_is_not_also_a_wait_for_a_node(store):
    member = {"annotations": {"scheduling.k8s.io/group-name": "train"}}
    gated = {"schedulingGates": [{"name": "example.com/hold"}]}
    await feed(
        Writer(store),
        h100_node(),
        seen(queues.volcano_group("Pending", 1)),
        gpu_pod("shop/train-0", {GPU: "1"}, 0, **member),
        gpu_pod("ai/gated", {GPU: "2"}, 0, spec=gated),
        seen(queues.volcano_group("Inqueue", 1), 2),
        seen(gpu_pod("ai/gated", {GPU: "2"}, 0), 2),
        seen(gpu_pod("shop/train-0", {GPU: "1"}, 0, 3, **member), 3),
        seen(gpu_pod("ai/gated", {GPU: "2"}, 0, 4), 4),
        watched(0, 5),
    )
    assert by_team(await stats(store)) == {"ai": [0, 0, 4, 0], "shop": [0, 2, 1, 0]}


@only_sqlite
@pytest.mark.parametrize(("preempted", "stopped", "lost"), [(1, 3, 12), (2, 3, 12), (1, 1, 4)])
async def test_a_gang_that_stops_with_its_preempted_pods_counts_each_pod_once(store, preempted, stopped, lost):
    def worker(number, **more):
        owner = queues.owner("PyTorchJob", "llama")
        return gpu_pod(f"ai/llama-{number}", {GPU: "2"}, 0, 0, ownerReferences=owner, **more)

    ends = [worker(n, preempted=2 if n < preempted else None, **objects.deleting(2 * HOUR)) for n in range(stopped)]
    running = map(worker, range(3))
    await feed(Writer(store), h100_node(), *running, *(seen(pod, 2.001, "DELETED") for pod in ends), watched(0, 3))
    assert hours((await stats(store)).gpu_hours.total.preempted.by_cause) == {"scheduler": lost}


@only_sqlite
@pytest.mark.parametrize(("first", "lost", "unmeasured"), [(0, 24, 0), (1, 0, 1)])
async def test_without_pods_a_run_starts_at_its_admission_or_is_reported_as_unmeasured(store, first, lost, unmeasured):
    states = [seen(q.admitted(finetune(), "gpu", at=at(3)), 3), seen(q.preempted(finetune(), "urgent", at=at(6)), 6)]
    await feed(Writer(store), *states[first:], watched(0, 7))
    report = (await stats(store)).gpu_hours
    assert (report.total.preempted.gpu_hours, report.unmeasured_preemptions) == (lost, unmeasured)


@only_sqlite
async def test_claims_count_with_the_model_that_they_select_or_held(store):
    running, held = devices.holder("victim", "small", 0, 1)
    victim = {"node": "small", "spec": running["spec"]}
    wants_h100 = devices.claim(devices.exactly(3, devices.H100))
    await feed(
        Writer(store),
        *devices.BASE,
        *devices.gpu_node("small", 2, "L4"),
        *devices.gpu_node("large", 2),
        held,
        wants_h100,
        gpu_pod("ai/victim", {}, 0, 0, **victim),
        gpu_pod("ai/waiting", {}, 0, spec=devices.uses()),
        seen(gpu_pod("ai/victim", {}, 0, 0, preempted=2, **victim), 2, "DELETED"),
        seen(held, 2, "DELETED"),
        watched(0, 4),
    )
    total = (await stats(store)).gpu_hours.total
    assert (hours(total.preempted.by_model), hours(total.for_node.by_model)) == ({"L4": 4}, {"H100": 12})


def test_each_figure_on_the_page_leads_to_its_incidents(tmp_path):
    with Site(write(tmp_path / "inquest.db", lambda writer: feed(writer, *example()))) as site:
        links = {link.text: link.attributes["href"] for link in parse(site.page("/stats").text).all("a")}
        figures = ("In a queue", "For a node", "Lost to preemption")
        found = [site.get(f"/api/v1/incidents{links[figure][1:]}").json["incidents"] for figure in figures]
        assert [{item["cause"] for item in items} for items in found] == [{"queued"}, {"unschedulable"}, {"preempted"}]
        assert site.page(links["See the scheduler's rejections in this period"]).status == 200
        # This team's pods waited for a node with no rejection, and so with no incident.
        for query, linked in (("team=asr", {"In a queue", "Lost to preemption"}), ("team_label=x&team=speech", set())):
            page = parse(site.page(f"/stats?{query}").text)
            assert {link.text for link in page.all("a")} & set(figures) == linked


@pytest.mark.slow(seconds=2)
def test_the_command_the_api_and_the_page_use_the_configured_and_the_given_prices(tmp_path):
    database = write(tmp_path / "inquest.db", lambda writer: feed(writer, *example()))
    config = tmp_path / "inquest.yaml"
    config.write_text(json.dumps({"prices": {"gpu_model_day_cost": {"H100": 24}}, "team_label": "unit"}))
    text = output("stats", "--database", database, "--config", config, "--gpu-model-day-cost", "H200=1")
    words = (
        "research 8 (no price)|20.5 (cost at least 20)|no price for Tesla-T4|price for H200|no checkpoint|test for 1h"
    )
    check(" ".join(text.split()), words)

    with Site(database, {"config": load_config(config)}) as site:
        flags = "--gpu-model-day-cost", "h100=48", "--gpu-model-day-cost", "T4=12"
        report = yaml.safe_load(output("stats", "--server", site.url, "-o", "yaml", *flags))["gpu_hours"]
        assert (report["team_label"], report["total"]["preempted"]["cost"]) == ("unit", 40.25)
        assert site.get("/api/v1/stats").json["gpu_hours"]["total"]["in_queue"]["cost"] == 48
        check(site.get("/stats?team_label=team&gpu_day_cost=12").text, ">asr<|48 (cost 48)|default of 12")
        assert [site.get(f"/api/v1/stats?{bad}").status for bad in ("gpu_model_day_cost=H100", "team_label=a+b")] == [
            400
        ] * 2
