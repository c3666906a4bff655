"""Plays rollouts through the pipeline and the store, and asks at several moments whether the fix worked."""

import copy
import itertools
from datetime import timedelta

import pytest

from collector.incidents.model.causes import Cause
from collector.observations import Gap, Tick
from collector.pipeline.replay import replay
from collector.query.coverage import SampledPeriod
from collector.redaction.redactor import Redactor
from collector.store.batch import Batch
from collector.store.db import tables
from collector.store.reader import Reader
from collector.store.writer import Writer
from collector.usage.fixes.model import FixQuestion
from tests.support.crowds import owned_by
from tests.support.objects import at, condition, event, killed, seen
from tests.support.runs import DAY, HOUR, running, samples, web, with_status
from tests.support.usage import WEB, replica

MINUTE = 60
OLD, NEW = web("web:1"), web("web:2")
NO_ROOM = "0/1 nodes are available: 1 Insufficient memory."


def ready(workload, version, created, number=0):
    item = replica(workload, number, version=version, created=created, conditions=[condition("Ready", "True", created)])
    return running(item, created)


def life(workload, version, start, end=None, *, kills=(), number=0, **how):
    item = ready(workload, version, start, number)
    yield seen(item, start)
    for run, (began, when) in enumerate(zip((start, *kills), kills, strict=False)):
        item = with_status(item, killed(when, started=began, run=run, **how))
        yield seen(item, when + 1)
    if end is not None:
        yield seen(item, end, "DELETED")


def waiting(workload, version, since):
    unschedulable = condition("PodScheduled", "False", since, "Unschedulable", NO_ROOM)
    return replica(workload, version=version, created=since, node=None, conditions=[unschedulable])


def every(minutes, count, after=0):
    return [after + minutes * MINUTE * number for number in range(1, count + 1)]


@pytest.fixture
def database(request, tmp_path):
    on_postgresql = getattr(request, "param", "") == "postgresql"
    return request.getfixturevalue("postgres").new_database() if on_postgresql else str(tmp_path / "inquest.db")


@pytest.fixture
def ask(store):
    """Each question is about a cluster of its own."""
    clusters = map(str, itertools.count())

    async def check(now, *lives, gaps=(), key=WEB, imports=1, **question):
        evidence = sorted((step for steps in lives for step in steps if step.at <= at(now)), key=lambda step: step.at)
        cluster = next(clusters)
        for _ in range(imports):
            await replay([*evidence, Tick(at(now))], Writer(store), cluster=cluster, redactor=Redactor())
        await Writer(store).commit(Batch(cluster, spans=[SampledPeriod(None, at(0), at(now))], gaps=list(gaps)))
        (found,) = await Reader(store).fix_checks(key, [cluster], FixQuestion(at(now), **question))
        return found

    return check


def failing_every_40_minutes():
    return life(OLD, "aaa", 0, 400 * MINUTE + 5, kills=every(40, 10))


FIXED_AT = 400 * MINUTE + 5


async def test_a_fix_is_too_early_until_the_old_version_would_surely_have_failed(ask):
    early = await ask(FIXED_AT + 10 * MINUTE, failing_every_40_minutes(), life(NEW, "bbb", FIXED_AT))
    assert early.summary == "Too early: it used to fail every 40m, and has run 10m. Check again in 2h10m."
    current, previous = early.periods
    assert (current.version, current.changes, current.pod_seconds) == ("bbb", ["main: image from web:1 to web:2"], 600)
    assert (previous.kills.count, round(previous.kills.per_pod_hour, 2), previous.memory_headroom) == (10, 1.5, 0)

    due = FIXED_AT + 10 * MINUTE + early.remaining_seconds
    answers = [await ask(now, failing_every_40_minutes(), life(NEW, "bbb", FIXED_AT)) for now in (due - 5, due)]
    assert [check.answer for check in answers] == ["too_early", "fixed"]


@pytest.mark.parametrize("database", ["sqlite", "postgresql"], indirect=True)
async def test_one_kill_of_the_new_version_means_not_fixed(ask):
    check = await ask(DAY, failing_every_40_minutes(), life(NEW, "bbb", FIXED_AT, kills=[FIXED_AT + HOUR]))
    assert (check.answer, [period.kills.count for period in check.periods]) == ("not_fixed", [1, 10])


@pytest.mark.parametrize("old_pod_stays", [True, False])
async def test_a_bad_rollout_and_its_undoing(ask, old_pod_stays):
    undone = DAY + 20 * MINUTE

    def story():
        yield life(OLD, "aaa", 0, None if old_pod_stays else DAY + 5)
        yield life(NEW, "bbb", DAY, undone, kills=every(4, 4, after=DAY))
        yield () if old_pod_stays else life(OLD, "aaa", undone, number=1)

    moments = (DAY - 5, DAY + MINUTE, DAY + 5 * MINUTE, undone + 5 * MINUTE, undone + HOUR)
    checks = [await ask(now, *story()) for now in moments]
    assert [check.answer for check in checks] == ["no_failures", "too_early", "not_fixed", "too_early", "fixed"]
    rows = [(period.version, period.is_rollback, period.kills.count) for period in checks[-1].periods]
    assert rows == [("aaa", True, 0), ("bbb", False, 4), ("aaa", False, 0)]
    assert checks[-1].periods[0].pod_seconds == HOUR


async def test_many_young_replicas_do_not_show_that_a_leak_is_fixed(ask):
    def story():
        for number in range(20):
            yield life(OLD, "aaa", 0, 81 * MINUTE, kills=every(40, 2), number=number)
            yield life(NEW, "bbb", 81 * MINUTE, number=number)

    checks = [await ask((81 + minutes) * MINUTE, *story()) for minutes in (39, 81)]
    assert [check.answer for check in checks] == ["too_early", "fixed"]
    assert checks[0].periods[0].pod_seconds == 20 * 39 * MINUTE


@pytest.mark.parametrize("kills_a_night", [3, 24])
async def test_a_nightly_failure_needs_a_night(ask, kills_a_night):
    kills = [when for night in range(4) for when in every(5, kills_a_night, after=night * DAY)]
    fixed_at = kills[-1] + HOUR

    async def answer(hours):
        lives = life(OLD, "aaa", 0, fixed_at, kills=kills), life(NEW, "bbb", fixed_at)
        return (await ask(fixed_at + hours * HOUR, *lives)).answer

    assert [await answer(23), await answer(40)] == ["too_early", "fixed"]


async def test_time_that_was_not_watched_does_not_count(ask):
    gap = Gap(source="pods", start=at(FIXED_AT + MINUTE), end=at(DAY - MINUTE), reason="The watch was down.")
    check = await ask(DAY, failing_every_40_minutes(), life(NEW, "bbb", FIXED_AT), gaps=[gap])
    assert (check.answer, check.periods[0].pod_seconds) == ("too_early", 2 * MINUTE)
    assert check.notes == ["Inquest did not watch 17h18m of this version's time, which does not count."]


async def test_the_rate_is_that_of_the_watched_time(ask):
    old = life(OLD, "aaa", -3 * DAY, FIXED_AT, kills=every(40, 10))
    check = await ask(FIXED_AT + MINUTE, old, life(NEW, "bbb", FIXED_AT))
    assert check.summary.startswith("Too early: it used to fail every 40m,")


async def test_a_version_that_never_gets_ready_or_keeps_crashing_is_not_called_fixed(ask):
    unready = seen(running(replica(NEW, version="bbb", created=FIXED_AT), FIXED_AT), FIXED_AT)
    check = await ask(DAY, failing_every_40_minutes(), [unready])
    assert (check.answer, check.notes) == ("too_early", ["No pod of this version has become ready."])

    crashing = life(NEW, "bbb", FIXED_AT, kills=range(FIXED_AT + 60, DAY, 30 * MINUTE), reason="Error", code=1)
    check = await ask(DAY, failing_every_40_minutes(), crashing)
    assert check.answer == "too_early"
    assert "since container main last crashed" in check.summary


async def test_a_fix_whose_pods_fit_no_node_is_not_fixed(ask):
    def story():
        return life(OLD, "aaa", 0, kills=every(40, 10)), [seen(waiting(NEW, "bbb", FIXED_AT), FIXED_AT)]

    soon, later = await ask(FIXED_AT + MINUTE, *story()), await ask(FIXED_AT + 5 * MINUTE, *story())
    assert (soon.answer, later.summary) == ("too_early", "Not fixed: a pod has waited for 5m (unschedulable).")
    assert "The rollout is not complete: older versions still have 1 pod." in later.notes


async def test_a_wait_is_fixed_once_the_new_pods_have_run(ask):
    item = waiting(OLD, "aaa", 0)
    check = await ask(HOUR + 11 * MINUTE, [seen(item), seen(item, HOUR, "DELETED")], life(NEW, "bbb", HOUR))
    assert check.summary == "Fixed: its pods used to wait for up to 1h, and has run 11m with no failure."


async def test_old_pods_that_still_fail_keep_the_answer_open(ask):
    check = await ask(DAY, life(OLD, "aaa", 0, kills=every(40, 35)), life(NEW, "bbb", FIXED_AT))
    assert (check.answer, check.periods[0].kills.count) == ("too_early", 0)
    assert "since an older pod last failed" in check.summary


async def test_a_later_rollout_is_judged_by_the_last_failures_unless_those_were_fixed(ask):
    async def answer(second_rollout):
        between, newest = life(NEW, "bbb", FIXED_AT, second_rollout), life(web("web:3"), "ccc", second_rollout)
        return (await ask(second_rollout + HOUR, failing_every_40_minutes(), between, newest)).answer

    assert [await answer(FIXED_AT + 5 * MINUTE), await answer(DAY)] == ["too_early", "no_failures"]


async def test_a_fix_outside_the_template_is_given_by_its_time(ask):
    def story():
        return life(OLD, "aaa", 0, kills=every(40, 10))

    assert (await ask(DAY, story())).summary.endswith("Inquest has seen no rollout.")
    check = await ask(DAY, story(), changed_at=at(FIXED_AT))
    assert (check.answer, [period.pod_seconds for period in check.periods]) == ("fixed", [DAY - FIXED_AT, FIXED_AT])
    assert (await ask(DAY, story(), changed_at=at(FIXED_AT), min_time=timedelta(days=1))).answer == "too_early"
    assert (await ask(DAY, story(), causes=(Cause.UNSCHEDULABLE,))).answer == "no_failures"


async def test_a_rollout_that_changes_only_the_hash_is_judged_as_a_change(ask):
    def story(*kills):
        old = life(OLD, "aaa", 0, FIXED_AT + 90, kills=[*every(40, 9), FIXED_AT + 30])
        return old, life(OLD, "bbb", FIXED_AT, kills=kills)

    assert (await ask(FIXED_AT, *story())).answer == "too_early"
    checks = [await ask(FIXED_AT + HOUR, *story()), await ask(DAY, *story()), await ask(DAY, *story(DAY - 60))]
    assert [check.answer for check in checks] == ["too_early", "fixed", "not_fixed"]
    assert [(period.version, period.kills.count) for period in checks[2].periods] == [("bbb", 1), ("aaa", 10)]
    assert "as after a restart" in checks[0].periods[0].changes[0]


async def test_the_peak_of_the_killed_pods_is_not_given_as_the_headroom_after_a_restart(ask):
    usage = samples(ready(OLD, "aaa", 0), lambda age: 1000, 0, HOUR, step=600)
    check = await ask(DAY, failing_every_40_minutes(), life(OLD, "bbb", FIXED_AT), usage)
    assert [period.memory_headroom for period in check.periods] == [None, 0]


async def test_old_pods_that_fail_after_such_a_rollout_was_undone_mean_not_fixed(ask):
    check = await ask(DAY, life(OLD, "aaa", 0, kills=[3 * HOUR]), life(OLD, "bbb", HOUR, 2 * HOUR))
    assert (check.answer, [period.version for period in check.periods]) == ("not_fixed", ["aaa", "bbb", "aaa"])


async def test_a_rollout_whose_pods_were_refused_stops_counting_once_it_is_undone(ask):
    name, labels = "web-bbb", {"pod-template-hash": "bbb"}
    metadata = owned_by("web", "Deployment", namespace="shop", uid="uid-web-bbb", labels=labels) | {"name": name}
    about = {"kind": "ReplicaSet", "namespace": "shop", "name": name, "uid": "uid-web-bbb"}
    message = 'Error creating: pods "web-bbb-x" is forbidden: exceeded quota: q, requested: pods=1'
    refusals = [
        seen(event("FailedCreate", message, when) | {"involvedObject": about}, when) for when in (HOUR, HOUR + 300)
    ]
    rollout = [seen({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata}, HOUR), *refusals]
    checks = [await ask(now, life(OLD, "aaa", 0), rollout) for now in (HOUR + 310, 2 * HOUR, 2 * DAY)]
    assert [check.answer for check in checks] == ["not_fixed", "too_early", "fixed"]


async def test_a_job_that_completes_is_fixed(ask):
    def of_job(item, uid):
        item = copy.deepcopy(item)
        item["metadata"]["labels"] = {"batch.kubernetes.io/controller-uid": uid}
        item["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "web", "uid": uid, "controller": True}]
        return item

    def run(workload, uid, start, end, phase, **how):
        item = of_job(ready(workload, uid, start), uid)
        ended = with_status(item, killed(end, started=start, restarted=False, **how))
        ended["status"]["phase"] = phase
        return seen(item, start), seen(ended, end)

    runs = run(OLD, "one", 0, 300, "Failed"), run(NEW, "two", 400, 720, "Succeeded", reason="Completed", code=0)
    checks = [await ask(now, *runs, key=WEB._replace(kind="Job")) for now in (350, 700, 730)]
    assert [check.answer for check in checks] == ["not_fixed", "too_early", "fixed"]


async def test_importing_twice_counts_once_and_samples_give_the_headroom(ask):
    def story():
        usage = samples(ready(NEW, "bbb", FIXED_AT), lambda age: 256, FIXED_AT, FIXED_AT + HOUR, step=600)
        return failing_every_40_minutes(), life(NEW, "bbb", FIXED_AT), usage

    once, twice = await ask(FIXED_AT + HOUR, *story()), await ask(FIXED_AT + HOUR, *story(), imports=2)
    assert (once.summary, once.periods) == (twice.summary, twice.periods)
    assert once.periods[0].memory_headroom == pytest.approx(0.75, abs=0.01)


async def test_a_database_of_the_first_release_has_no_versions(store):
    async with store.transaction(writing=True) as connection:
        await connection.run_sync(tables.workload_versions.drop)
    assert await Reader(store).fix_checks(WEB, [], FixQuestion(at(0))) == []
