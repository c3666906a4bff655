"""Three days of mixed incidents: storms, repeating workloads, unlike Jobs, old open waits and a random background."""

import random
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from collector.incidents.model.bundle import Bundle
from collector.incidents.model.causes import Cause
from collector.state.workloads import Workload
from tests.support.incidents import incident

NOW = datetime(2026, 3, 10, 12, tzinfo=UTC)
MINUTE, HOUR, DAY = 60, 3600, 86_400
NAMESPACES, NODES = ("shop", "data", "ml", "web"), tuple(f"node-{number}" for number in range(6))
NO_CPU = "0 of 6 nodes available ({} Insufficient cpu; 1 node(s) had untolerated taint {{gpu: a100}})"
NO_GPU = "0 of 6 nodes available ({} Insufficient nvidia.com/gpu)"
NO_VOLUME = '0 of 6 nodes available (persistentvolumeclaim "data-{}" not found)'
_BACKGROUND = ("memory_limit", "memory_pressure", "api_eviction", "unschedulable", "preempted", "runtime_oom")


def mixed(now=NOW) -> list[Bundle]:
    rng = random.Random(18)

    def made(name, ago, lasted, cause, reason="", owner=None, namespace="shop", **fields):
        began, is_wait = now - timedelta(seconds=ago), Cause(cause).is_wait
        what = f"cannot be scheduled: {reason.format(rng.randint(1, 5))}" if is_wait else "was stopped"
        ended = None if lasted is None or lasted > ago else began + timedelta(seconds=lasted)
        own = {
            "first_seen": began,
            "last_seen": ended or now,  # An imported incident that is open lasts until it was last seen.
            "resolved_at": ended,
            "summary": f"Pod {namespace}/{name} {what}.",
            "node": None if is_wait else rng.choice(NODES),
            "workload": owner and Workload(*owner.split("/")),
            "labels": {"tier": rng.choice(("front", "back"))},
            "team": "research" if namespace in ("data", "ml") else "store",
        }
        return replace(incident(name, cause=cause, namespace=namespace), **own | fields)

    def storm(number):
        app, lasted = number % 120, None if number % 3 == 0 else 5 * MINUTE
        owner, namespace = f"Deployment/svc{app}", NAMESPACES[app % 4]
        return made(f"svc{app}-{number}", 20 * MINUTE + number // 2, lasted, "unschedulable", NO_CPU, owner, namespace)

    def background(number):
        app, cause = rng.randrange(24), rng.choice(_BACKGROUND)
        owner = rng.choice((*[f"Deployment/app{app}"] * 4, f"Job/batch-{app}-{'ab'[app % 2]}", None))
        # Whole quarters of an hour fall on the edges of bars and periods.
        ago = 2 * HOUR + rng.choice((rng.uniform(0, 3 * DAY), rng.randrange(288) * 15 * MINUTE))
        lasted = rng.choice((20, 90, 600, 600, 2 * HOUR, DAY, None))
        reason, is_withdrawn = rng.choice((NO_CPU, NO_GPU, NO_VOLUME)), rng.random() < 0.02
        return made(f"bg-{number}", ago, lasted, cause, reason, owner, NAMESPACES[app % 4], withdrawn=is_withdrawn)

    jobs = [*(f"train-bert2-{n}" for n in range(12)), *(f"train-{n}-eval" for n in range(11)), "train-llama3"]
    return [
        *map(storm, range(600)),
        made("checkout-7d9f8-x2k4p", 22 * MINUTE, None, "memory_limit", owner="Deployment/checkout"),
        made("svc7-gpu", 23 * MINUTE, None, "unschedulable", NO_GPU, "Deployment/svc7", "web"),
        *(made(f"{job}-0", HOUR + n, 60, "memory_limit", "", f"Job/{job}", "ml") for n, job in enumerate(jobs)),
        *(made(f"old-{n}", 9 * DAY + n, None, "unschedulable", NO_GPU, "StatefulSet/old", "ml") for n in range(40)),
        made("pending-orders-0", 90 * MINUTE, 60, "probe_kill", owner="StatefulSet/pending-orders"),
        *map(background, range(1400)),
    ]
