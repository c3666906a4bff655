"""Failures whose causes are known. The scheduler and the eviction API are real, and a kubelet's part is played."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from lab import churn
from lab.chaos.client import Client
from lab.cluster import Object, container, pod

NAMESPACE, NODES = "chaos", [f"chaos-{number}" for number in range(20)]
_PODS = f"api/v1/namespaces/{NAMESPACE}/pods"
_SIZE = {"cpu": "10m", "memory": "64Mi"}
_AT_ONCE = 200


@dataclass(frozen=True)
class Failure:
    pod: str
    cause: str | None  # None where there must be no incident.
    # It happened between these, which are far apart only if the API server was away.
    earliest: datetime
    latest: datetime


@dataclass(frozen=True)
class Kind:
    cause: str | None
    weight: int
    happen: Callable[[Client, str], Awaitable[None]]
    limits: Object | None = None
    is_bound: bool = True


def _status(name: str, **fields: object) -> Object:
    running = {"name": "main", "image": "lab/busybox:1", "imageID": "", "ready": True, "restartCount": 0}
    main = {**running, "containerID": f"containerd://{name}-1", "state": {"running": {"startedAt": churn.now()}}}
    return {"phase": "Running", "containerStatuses": [main | fields]}


def _ended(name: str, reason: str, code: int) -> Object:
    times = {"startedAt": churn.now(), "finishedAt": churn.now()}
    return {"terminated": {"reason": reason, "exitCode": code, "containerID": f"containerd://{name}-0", **times}}


def _restarted(reason: str, code: int) -> Callable[[Client, str], Awaitable[None]]:
    async def happen(api: Client, name: str) -> None:
        status = _status(name, restartCount=1, lastState=_ended(name, reason, code))
        await api.call("PATCH", f"{_PODS}/{name}/status", {"status": status})

    return happen


def _evicted(message: str) -> Callable[[Client, str], Awaitable[None]]:
    """Its container ends with 137 too, which must not be taken for an OOM kill."""

    async def happen(api: Client, name: str) -> None:
        status = _status(name, ready=False, state=_ended(name, "Error", 137))
        status |= {"phase": "Failed", "reason": "Evicted", "message": message}
        await api.call("PATCH", f"{_PODS}/{name}/status", {"status": status})

    return happen


async def _drained(api: Client, name: str) -> None:
    await api.call("PATCH", f"{_PODS}/{name}/status", {"status": _status(name)})
    await api.call(
        "POST", f"{_PODS}/{name}/eviction", {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    )


async def _rejected(api: Client, name: str) -> None:
    for _ in range(600):
        if (await api.call("GET", f"{_PODS}/{name}"))["status"].get("conditions"):
            return
        await asyncio.sleep(0.3)
    raise TimeoutError(f"the scheduler has not looked at {name}")


_LOW = "The node was low on resource: {}. Threshold quantity: 100Mi, available: 90Mi. "
KINDS = (
    Kind("memory_limit", 40, _restarted("OOMKilled", 137), _SIZE),
    Kind("node_memory", 10, _restarted("OOMKilled", 137)),
    Kind("memory_pressure", 15, _evicted(_LOW.format("memory")), _SIZE),
    Kind("disk_pressure", 10, _evicted(_LOW.format("ephemeral-storage")), _SIZE),
    Kind("storage_limit", 5, _evicted("Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. ")),
    Kind("api_eviction", 5, _drained),
    Kind("unschedulable", 15, _rejected, is_bound=False),
    Kind(None, 10, _restarted("Error", 1), _SIZE),
)


async def cause(api: Client, dice: random.Random, count: int, rate: float) -> list[Failure]:
    """Ordinary crashes come on top of `count`. Every pod goes within seconds, so a list cannot make up for a loss."""
    room, tasks = asyncio.Semaphore(_AT_ONCE), list[asyncio.Task[Failure]]()
    async with asyncio.TaskGroup() as group:
        while count:
            (kind,) = dice.choices(KINDS, [each.weight for each in KINDS])
            count -= kind.cause is not None
            await room.acquire()
            life = _live(api, f"pod-{len(tasks)}", kind, dice.choice(NODES), dice.choice((0, 0, 1, 3)))
            tasks.append(group.create_task(life))
            tasks[-1].add_done_callback(lambda _: room.release())
            await asyncio.sleep(1 / rate if kind.cause else 0)
    return [task.result() for task in tasks]


async def oom_kill(api: Client, name: str, *, lingers: float | None) -> str:
    return (await _live(api, name, KINDS[0], NODES[0], lingers)).pod


async def _live(api: Client, name: str, kind: Kind, node: str, lingers: float | None) -> Failure:
    where = {"nodeName": node} if kind.is_bound else {"nodeSelector": {"no": "such-node"}}
    made = pod(f"{NAMESPACE}/{name}", container(requests=_SIZE, limits=kind.limits), restartPolicy="Always", **where)
    earliest = datetime.now(UTC)
    await api.call("POST", _PODS, made)
    # The scheduler may reject a pod before its creation is answered.
    earliest = datetime.now(UTC) if kind.is_bound else earliest
    await kind.happen(api, name)
    failure = Failure(name, kind.cause, earliest, datetime.now(UTC))
    if lingers is not None:
        await asyncio.sleep(lingers)
        await api.call("DELETE", f"{_PODS}/{name}", {"gracePeriodSeconds": 0})
    return failure
