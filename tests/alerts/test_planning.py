import pytest
from sqlalchemy import func, select

from collector.incidents.model.bundle import NodeEpisode
from collector.incidents.model.causes import Cause
from collector.state.workloads import Workload
from collector.store.db import tables
from collector.store.db.errors import StoreError
from collector.store.db.packing import pack
from collector.store.writer import Writer
from tests.alerts.conftest import WATCHING, batch_of, sink
from tests.support.incidents import incident, revised
from tests.support.objects import at

on_both_databases = pytest.mark.parametrize("database", ["sqlite", "postgresql"], indirect=True)


@pytest.fixture
def database(request, tmp_path):
    """Planning does not depend on the database, so only the tests that run every SQL statement use both."""
    if getattr(request, "param", "sqlite") == "sqlite":
        return str(tmp_path / "inquest.db")
    return request.getfixturevalue("postgres").new_database()


def failing(name, began=0, **fields):
    return incident(name, began, None, **fields)


def repeated(bundle, when, **fields):
    return revised(bundle, occurrences=bundle.occurrences + 1, last_seen=at(when), **fields)


def episode(kind, trigger=None, began=0, **more):
    unknown = dict.fromkeys(("condition", "pool", "instance_type", "spot"))
    return NodeEpisode(
        id="e", kind=kind, node="node-1", started_at=at(began), trigger=trigger, events=[], **unknown, **more
    )


async def stored_states(planner):
    async with planner.store.transaction() as connection:
        return await connection.scalar(select(func.count()).select_from(tables.alert_states))


async def test_by_default_kills_and_evictions_alert_at_once_waits_later_and_the_rest_never(planner):
    planner.start(sink("webhook"))
    at_once = await planner.commit(*(failing(cause.value, cause=cause, node=cause.value) for cause in Cause))
    assert {line.removeprefix("opened ") for line in at_once} == {
        *("memory_limit", "node_memory", "undetermined", "preempted", "1 of a loss"),
        *("memory_pressure", "disk_pressure", "inode_pressure", "pid_pressure", "pressure_admission"),
    }
    assert await planner.until(119) == []
    assert sorted(await planner.until(120)) == [
        "opened creation_refused",
        "opened queued",  # This pod of a gang is sent with the cause `unschedulable`, as 0.1.0 sent it.
        "opened scheduler_error",
        "opened unschedulable",
    ]
    assert await planner.until(100_000) == []


async def test_a_scale_up_alerts_nobody_and_leaves_nothing_behind(planner):
    planner.start(sink("webhook"), sink("slack"), sink("alertmanager"))
    waits = [failing(f"web-{n}", cause="unschedulable", workload="web") for n in range(30)]
    assert await planner.commit(*waits) + await planner.until(90) == []
    assert await planner.commit(*(revised(wait, resolved_at=at(90)) for wait in waits)) + await planner.until(999) == []
    assert await stored_states(planner) == 0


async def test_repeats_are_throttled_the_last_is_sent_and_new_evidence_is_not(planner):
    planner.start(sink("webhook"))
    kill = failing("api")
    assert await planner.commit(kill) == ["opened api"]
    assert await planner.commit(kill := revised(kill, summary="With its log.")) == []
    for second in (100, 200, 300):
        planner.second = second
        assert await planner.commit(kill := repeated(kill, second)) == []
    assert await planner.until(899) == []
    assert await planner.until(900) == ["repeated api"]
    assert planner.messages[-1][1].incident.occurrences == 4
    assert await planner.commit(kill := revised(kill, resolved_at=at(900))) == ["resolved api"]
    planner.second = 5000
    assert await planner.commit(repeated(kill, 5000, resolved_at=None)) == ["opened api"]
    assert len({message.id for _, message in planner.messages}) == 4


async def test_a_changed_verdict_and_a_withdrawal_are_sent(planner):
    planner.start(sink("webhook"))
    one, other = failing("one"), failing("other")
    await planner.commit(one, other)
    one = revised(one, cause=Cause.NODE_MEMORY)
    assert await planner.commit(one) == ["revised one"]
    assert await planner.commit(revised(one, withdrawn=True)) == ["withdrawn one"]
    probe = {"cause": Cause.PROBE_KILL, "category": Cause.PROBE_KILL.category}
    assert await planner.commit(revised(other, **probe)) == ["withdrawn other"]


async def test_a_kill_that_is_revised_to_an_oom_alerts_then(planner):
    planner.start(sink("webhook"))
    kill = failing("api", cause="unexplained_sigkill")
    assert await planner.commit(kill) == []
    oom = {"cause": Cause.NODE_MEMORY, "category": Cause.NODE_MEMORY.category}
    assert await planner.commit(revised(kill, **oom)) == ["opened api"]


async def test_a_first_start_alerts_only_on_what_happens_after_it(planner):
    planner.start(sink("webhook"), cursors={})
    old, stuck = failing("old", -5000), failing("stuck", -5000, cause="unschedulable")
    assert await planner.commit(old, failing("during the list", 0)) == ["opened during the list"]
    assert await planner.commit(stuck, cursors=WATCHING) == []
    assert (
        await planner.commit(old := revised(old, cause=Cause.NODE_MEMORY), repeated(stuck, 5))
        + await planner.until(600)
        == []
    )
    assert await planner.commit(failing("by a slow clock", -5000)) == ["opened by a slow clock"]
    assert await planner.commit(repeated(old, 600)) == ["opened old"]


@pytest.mark.parametrize(("restarts", "second", "sent"), [(True, 20, 1), (False, 400, 1), (False, 20, 3)])
async def test_a_team_that_is_found_later_is_not_sent_a_failure_that_is_long_over(planner, restarts, second, sent):
    settings = {"default_sinks": [], "routes": [{"match": {"team": "shop"}, "sinks": ["webhook"]}]}
    failures = failing("open"), revised(failing("over"), resolved_at=at(10))
    assert await planner.start(sink("webhook"), **settings).commit(*failures) == []
    planner.second = second
    if restarts:
        planner.start(sink("webhook"), **settings)
    messages = await planner.commit(*(revised(failure, team="shop") for failure in failures))
    assert sorted(messages) == ["opened open", "opened over", "resolved over"][:sent]


async def test_imported_history_alerts_nobody_even_when_the_daemon_ends_it(planner):
    imported = failing("imported", -5000)
    await Writer(planner.store).commit(batch_of(imported))
    assert await planner.start(sink("webhook")).commit(revised(imported, resolved_at=at(0))) == []


@on_both_databases
async def test_a_repeated_or_failed_commit_sends_nothing_more(planner):
    planner.start(sink("webhook"))
    assert await planner.commit(failing("api")) + await planner.commit(failing("api")) == ["opened api"]
    with pytest.raises(StoreError):
        await planner.commit(failing("lost"), cursors={"pods": type(WATCHING["pods"])("9", None, None)})
    assert await planner.until(1) == []


@pytest.mark.parametrize("kind", ["webhook", "slack", "pagerduty", "otlp"])
async def test_a_lost_node_alerts_once_and_an_announced_shutdown_never(planner, kind):
    planner.start(sink(kind))
    lost = [failing(f"p{n}", cause="taint_eviction", episode=episode("loss")) for n in range(20)]
    spot = failing("spot", cause="node_lost", node="node-2", episode=episode("loss", "spot_interruption"))
    drained = failing("drained", cause="api_eviction", episode=episode("drain"))
    sent = (
        await planner.commit(*lost[:5], spot, drained)
        + await planner.commit(*lost[5:19])
        + await planner.until(600, 30)
    )
    assert sent == [f"opened {19 if kind in ('slack', 'pagerduty') else 5} of a loss"]
    assert await planner.commit(*(revised(eviction, resolved_at=at(600)) for eviction in lost[:19])) == [
        "resolved 19 of a loss"
    ]
    assert await planner.commit(revised(lost[19], resolved_at=at(600))) + await planner.until(3000, 600) == []
    assert await stored_states(planner) == 0


def lost(name, when, not_ready_since):
    loss = episode("loss", began=when, not_ready_since=at(not_ready_since))
    return incident(name, when, 0, cause="taint_eviction", episode=loss)


@pytest.mark.parametrize("kind", ["webhook", "pagerduty", "alertmanager"])
@pytest.mark.parametrize(("not_ready_since", "alerts"), [(-300, 1), (900, 2)], ids=["still down", "down again"])
async def test_a_later_pod_of_a_lost_node_alerts_only_if_the_node_was_lost_again(
    planner, kind, not_ready_since, alerts
):
    planner.start(sink(kind))
    sent = await planner.commit(lost("a", 0, -300)) + await planner.until(30) + await planner.until(1200, 390)
    sent += await planner.commit(lost("b", 1200, not_ready_since)) + await planner.until(1230)
    assert sent.count("opened 1 of a loss") == alerts


async def test_a_second_loss_is_sent_while_the_first_still_fires(planner):
    planner.start(sink("webhook"))
    assert await planner.commit(revised(lost("a", 0, -300), resolved_at=None)) == ["opened 1 of a loss"]
    planner.second = 700
    assert await planner.commit(lost("b", 700, 400)) + await planner.commit(lost("c", 700, 400)) == [
        "repeated 2 of a loss"
    ]
    assert planner.messages[-1][1].title == "Node node-1 was lost 2 times, affecting 2 pods"


@pytest.mark.parametrize(("kind", "at_first"), [("slack", 15), ("webhook", 1)])
async def test_a_deleted_nodes_pods_are_all_counted_though_each_ends_at_once(planner, kind, at_first):
    planner.start(sink(kind))
    sent = [line for n in range(15) for line in await planner.commit(incident(f"p{n}", 0, 0, cause="node_lost"))]
    assert sent + await planner.until(270, 30) == [f"opened {at_first} of a loss"]
    assert await planner.until(300) == ["resolved 15 of a loss"]


@pytest.mark.parametrize(
    ("fields", "group_kind"),
    [
        (lambda n: {"workload": "web", "node": f"n{n}"}, "workload"),
        (lambda n: {"workload": f"w{n}x", "cause": "disk_pressure"}, "node"),
    ],
)
async def test_a_burst_is_one_digest_in_slack(planner, fields, group_kind):
    planner.start(sink("slack"))
    burst = [failing(f"p{n}", n / 100, **fields(n)) for n in range(60)]
    assert await planner.commit(*burst[:20]) + await planner.commit(*burst[20:50]) == ["opened p0"]
    assert await planner.until(30) == [f"opened 49 of a {group_kind}"]
    assert await planner.commit(*burst[50:]) + await planner.until(929) == []
    assert await planner.until(930) == [f"repeated 59 of a {group_kind}"]
    ended = await planner.commit(*(revised(failure, resolved_at=at(930)) for failure in burst))
    assert (ended, await stored_states(planner)) == (["resolved p0", f"resolved 59 of a {group_kind}"], 0)


async def test_failures_that_each_end_at_once_are_still_one_burst(planner):
    planner.start(sink("slack"))
    sent = []
    for second in range(0, 600, 20):
        sent += await planner.until(second) + await planner.commit(incident(f"job-{second}", second, 0, workload="job"))
    sent += await planner.until(2000, 100)
    assert sent == ["opened job-0", "resolved job-0", "opened 2 of a workload", "resolved 29 of a workload"]


async def test_min_firing_counts_from_delivery(planner):
    planner.start(sink("pagerduty")).is_delivering = False
    await planner.commit(incident("job", 0, 0))
    await planner.until(3000, 30)
    planner.is_delivering = True
    assert await planner.until(3300, 30) == ["opened job"]
    assert await planner.until(3330) == ["resolved job"]


@on_both_databases
async def test_alertmanager_has_one_alert_for_a_workload_and_cause_kept_firing_and_then_resolved(planner):
    planner.start(sink("alertmanager", urls=["http://127.0.0.1:9", "http://127.0.0.1:10"]))
    kills = [failing(f"web-{n}", workload="web") for n in range(3)]
    assert await planner.commit(*kills) == ["opened 3 of a workload"] * 2
    await planner.commit(*(revised(kill, resolved_at=at(0)) for kill in kills))
    await planner.until(1000, 30)
    sent = [(message.kind, message.is_resend) for name, message in planner.messages if name == "alertmanager/2"]
    assert sent == [("opened", False), *[("repeated", True)] * 5, ("resolved", False), *[("resolved", True)] * 4]
    assert await stored_states(planner) == 0


@on_both_databases
@pytest.mark.parametrize("revises_first", [False, True])
async def test_a_new_replica_gets_the_open_alerts_at_once_and_then_their_resolution(planner, revises_first):
    urls = ["http://127.0.0.1:9", "http://127.0.0.1:10"]
    await planner.start(sink("alertmanager", urls=urls[:1])).commit(kill := failing("web"))
    planner.start(sink("alertmanager", urls=urls))
    if revises_first:
        await planner.commit(kill := revised(kill, summary="Killed."))
    await planner.until(1)
    assert [(name, message.kind, message.since) for name, message in planner.messages] == [
        ("alertmanager/2", "repeated", at(0))
    ]
    await planner.commit(revised(kill, resolved_at=at(1)))
    await planner.until(1000, 100)
    assert {name for name, message in planner.messages if message.kind == "resolved"} == set(
        planner._planner.setup.sinks
    )
    assert await stored_states(planner) == 0


async def test_a_revised_cause_ends_one_alert_in_alertmanager_and_begins_another(planner):
    planner.start(sink("alertmanager"))
    await planner.commit(kill := failing("web", cause="undetermined"))
    await planner.commit(revised(kill, cause=Cause.NODE_MEMORY))
    sent = [(message.kind, message.incident.cause) for _, message in planner.messages[1:]]
    assert sorted(sent) == [("opened", "node_memory"), ("withdrawn", "undetermined")]


async def test_resends_do_not_grow_the_backlog_of_a_sink_that_is_down(planner):
    planner.start(sink("alertmanager")).is_delivering = False
    await planner.commit(failing("web"))
    await planner.until(1200, 60)
    planner.is_delivering = True
    assert await planner.until(1200) == ["opened 1 of a workload"]


async def test_routes(planner):
    routes = [
        {"match": {"namespace": "dev"}, "sinks": []},
        {"match": {"labels": {"tier": "gold"}}, "sinks": ["pager"], "severity": "critical", "continue": True},
        {"match": {"namespace": ["shop"], "selector": "team in (a,b)"}, "sinks": ["team"]},
        {"match": {"cause": "probe_kill", "cluster": "test"}, "after": "10s"},
    ]
    planner.start(
        *(sink("webhook", name=name) for name in ("all", "team", "pager")), routes=routes, default_sinks=["all"]
    )
    await planner.commit(
        failing("dev", namespace="dev"),
        failing("plain"),
        failing("gold", labels={"tier": "gold", "team": "a"}),
        failing("drained", cause="api_eviction", labels={"team": "a"}),
        failing("probe", cause="probe_kill"),
    )
    assert await planner.until(10) == ["opened probe"]
    assert {(name, message.incident.pod.name, message.severity) for name, message in planner.messages} == {
        ("all", "plain", "error"),
        ("pager", "gold", "critical"),
        ("team", "gold", "error"),
        ("all", "probe", "info"),
    }


async def test_a_route_to_nobody_also_silences_what_only_a_later_route_names(planner):
    routes = [{"match": {"namespace": "dev"}, "sinks": []}, {"match": {"cause": "probe_kill"}}]
    planner.start(sink("webhook"), routes=routes)
    kills = (failing(namespace, cause="probe_kill", namespace=namespace) for namespace in ("dev", "prod"))
    assert await planner.commit(*kills) == ["opened prod"]


async def test_a_wait_takes_the_delay_of_the_route_that_matches_its_late_labels(planner):
    planner.start(sink("webhook"), routes=[{"match": {"labels": {"team": "ml"}}, "after": "20m"}])
    await planner.commit(wait := failing("train", cause="unschedulable"))
    assert await planner.commit(revised(wait, labels={"team": "ml"})) + await planner.until(1199) == []
    assert await planner.until(1200) == ["opened train"]


async def test_a_late_owner_moves_the_incident_and_ends_no_other_alert(planner):
    planner.start(sink("alertmanager"))
    await planner.commit(failing("known", workload="web"), late := failing("late", workload="guessed"))
    await planner.commit(late := revised(late, workload=Workload("Deployment", "web")))
    await planner.commit(revised(late, resolved_at=at(0)))
    await planner.until(600, 60)
    ended = {message.incident.workload.name for _, message in planner.messages if message.kind.is_final}
    assert (ended, planner.messages[-1][1].group.total) == ({"guessed"}, 2)


async def test_a_resend_has_the_latest_evidence(planner):
    planner.start(sink("alertmanager"))
    await planner.commit(kill := failing("web"))
    assert await planner.commit(revised(kill, summary="It leaks.")) == []
    await planner.until(60)
    _, message = planner.messages[-1]
    assert (message.incident.summary, message.group.latest[0].summary) == ("It leaks.", "It leaks.")


async def test_an_open_burst_does_not_hide_a_later_failure_on_its_node(planner):
    planner.start(sink("pagerduty"))
    await planner.commit(*(failing(f"p{n}", workload=f"w{n}x", cause="node_memory") for n in range(3)))
    assert await planner.until(86_400) == ["opened 2 of a node"]
    assert await planner.commit(failing("db", 86_400, workload="db")) == ["opened db"]


async def test_a_state_that_this_release_cannot_read_is_dropped_and_stops_nothing(planner):
    planner.start(sink("alertmanager"))
    await planner.commit(kill := failing("web"))
    async with planner.store.transaction(writing=True) as connection:
        await connection.execute(tables.alert_states.update().values(state=pack({"type": "Later"})))
    assert await planner.until(60) + await planner.commit(revised(kill, resolved_at=at(60))) == []
    assert await stored_states(planner) == 0
