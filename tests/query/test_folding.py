import re

import pytest

from collector.query.folding import folded
from collector.query.patterns import describe_reason, name_expression, name_pattern, reason_expression, reason_of
from collector.reports import folds
from tests.support.incidents import incident


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("backup-29114520", "backup-#"),
        ("etl-17-orders", "etl-#-orders"),
        ("migrate-x7k2p", "migrate-#"),
        ("run-0b1c2d3e-aaaa-bbbb-cccc-0123456789ab-load", "run-#-load"),
        ("job17", "job#"),
        ("train-gpt2-eval", "train-gpt2-eval"),
        ("train-llama3", "train-llama3"),
    ],
)
def test_only_the_generated_parts_of_a_name_are_wildcards(name, pattern):
    assert name_pattern(name) == pattern
    assert re.search(name_expression(pattern), name)
    assert not re.search(name_expression(pattern), f"{name}-other")


# For each cause: how a reason is shown, and summaries that must have that reason and no other.
_SUMMARIES = {
    "unschedulable": {
        "Insufficient cpu": [
            "Pod a/b cannot be scheduled: 0 of 3 nodes available (3 Insufficient cpu).",
            "Pod a/c waited 5m before it was scheduled to node n: 0 of 12 nodes available (12 Insufficient cpu).",
        ],
        "Insufficient cpu; Too many pods": [
            "Pod a/b cannot be scheduled: 0 of 3 nodes available (2 Insufficient cpu; 1 Too many pods)."
        ],
    },
    "creation_refused": {
        "exceeded quota: gpus": [
            f"Job/j in a cannot create a pod because a quota rejects it: exceeded quota: gpus, used: gpu={used}."
            for used in (1, 2)
        ],
        "exceeded quota: gpus-2": ["Job/j in a cannot create a pod because x: exceeded quota: gpus-2, used: gpu=1."],
    },
    "queued": {
        "in LocalQueue ml: it needs *": [
            "Job a/b waits in LocalQueue ml: it needs 2 more GPUs. 3 jobs wait ahead of it.",
            "Job a/c waited 1h in LocalQueue ml and was deleted. The last reason was: it needs 16Gi more memory.",
            "Job a/d waited 1h in LocalQueue ml. The last reason was: it needs 1 more GPU.",
        ],
        "in LocalQueue ml: it can never fit": ["Job a/b waits in LocalQueue ml: it can never fit, because it is big."],
        "in LocalQueue ml-2: it needs *": ["Job a/b waits in LocalQueue ml-2: it needs 2 more GPUs."],
        "in LocalQueue ml.eu: it needs *": ["Job a/b waits in LocalQueue ml.eu: it needs 2 more GPUs."],
    },
}


@pytest.mark.parametrize("cause", _SUMMARIES)
def test_a_reason_finds_the_summaries_that_have_it_and_no_others(cause):
    everything = [summary for summaries in _SUMMARIES[cause].values() for summary in summaries]
    for shown, summaries in _SUMMARIES[cause].items():
        (reason,) = {reason_of(cause, summary) for summary in summaries}
        assert describe_reason(reason) == shown
        assert [text for text in everything if re.search(reason_expression(reason), text.lower())] == summaries


def burst(count, cause, *, began=0, apart=1, workloads=100, **fields):
    return [
        incident(f"{cause}-{began}-{n}", began + n * apart, 600, cause=cause, workload=f"w{n % workloads}", **fields)
        for n in range(count)
    ]


@pytest.mark.parametrize(
    ("incidents", "counts"),
    [
        pytest.param(lambda: burst(10, "node_lost"), [10], id="ten workloads are a storm"),
        pytest.param(lambda: burst(9, "node_lost"), [1] * 9, id="nine rows are quicker to read"),
        pytest.param(lambda: burst(10, "node_lost", apart=301), [1] * 10, id="a pause ends a storm"),
        pytest.param(lambda: burst(24, "memory_limit"), [1] * 24, id="own limits share less"),
        pytest.param(lambda: burst(40, "node_lost", workloads=4), [10] * 4, id="few workloads keep their rows"),
        pytest.param(lambda: burst(10, "node_lost") + burst(11, "node_lost", began=900), [11, 10], id="two storms"),
        pytest.param(lambda: burst(10, "memory_limit", apart=9000, workloads=1), [10], id="a workload over days"),
    ],
)
def test_what_makes_a_row(incidents, counts):
    assert [row.count for row in folded(incidents()[::-1])] == counts


def test_a_storm_names_the_one_other_node():
    (row,) = folded(burst(20, "memory_pressure", node="a") + burst(1, "memory_pressure", began=5, node="b"))
    assert "".join(folds.nodes(row.fold)) == "On a (20) and b (1)."
