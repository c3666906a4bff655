"""A fake API server that reports OOM kills faster than the lab can write them, and a webhook that counts alerts."""

import asyncio
import time
from pathlib import Path

import orjson
from aiohttp import web

from lab import churn
from lab.cluster import Object

_PAGE = 250
_LISTED_VERSION = 1


class Flood:
    """Lists healthy copies of one pod. After `begin`, reports an OOM kill of each copy at a constant rate."""

    def __init__(self, sample_pod: Object, pods: int, seconds: float) -> None:
        self._sample_pod, self._pods, self._interval = sample_pod, pods, seconds / pods
        self.began = float("inf")
        self.is_watched = asyncio.Event()
        self.webhook_status = 200
        self.received: dict[int, float] = {}  # When each pod's alert was first accepted, by pod number.
        self.duplicates = 0

    def begin(self) -> None:
        self.began = time.monotonic()

    def killed_at(self, number: int) -> float:
        return self.began + number * self._interval

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path == "/webhook":
            return self._receive(await request.read())
        if request.path.endswith("/log"):
            return web.Response(status=404)
        is_all_pods = request.path == "/api/v1/pods" and "fieldSelector" not in request.query
        if "watch" in request.query:
            return await self._watch(request, is_all_pods)
        first = int(request.query.get("continue", 0))
        numbers = range(first, min(first + _PAGE, self._pods)) if is_all_pods else range(0)
        token = str(numbers.stop) if numbers and numbers.stop < self._pods else ""
        metadata = {"resourceVersion": str(_LISTED_VERSION), "continue": token}
        items = [self._pod(number, _LISTED_VERSION, churn.status(number)) for number in numbers]
        return web.Response(body=orjson.dumps({"metadata": metadata, "items": items}))

    def _receive(self, body: bytes) -> web.Response:
        if self.webhook_status == 200:
            number = int(orjson.loads(body)["data"]["pod"]["name"].rpartition("-")[2])
            self.duplicates += number in self.received
            self.received.setdefault(number, time.monotonic())
        return web.Response(status=self.webhook_status)

    async def _watch(self, request: web.BaseRequest, is_all_pods: bool) -> web.StreamResponse:
        response, ends = web.StreamResponse(), time.monotonic() + int(request.query["timeoutSeconds"])
        await response.prepare(request)
        if not is_all_pods:
            await asyncio.sleep(ends - time.monotonic())
            return response
        self.is_watched.set()
        number = int(request.query["resourceVersion"]) - _LISTED_VERSION
        while time.monotonic() < ends:
            if number == self._pods or time.monotonic() < self.killed_at(number):
                await asyncio.sleep(self._interval)
                continue
            pod = self._pod(number, _LISTED_VERSION + number + 1, churn.status(number, restarts=1, oom_killed=True))
            await response.write(orjson.dumps({"type": "MODIFIED", "object": pod}) + b"\n")
            number += 1
        return response

    def _pod(self, number: int, version: int, status: Object) -> Object:
        identity = {"name": f"app-{number}", "uid": f"{number:036x}", "resourceVersion": str(version)}
        metadata = self._sample_pod["metadata"] | identity | {"labels": {"app": f"app-{number // 10}"}}
        spec = self._sample_pod["spec"] | {"nodeName": f"load-{number // churn.PODS_PER_NODE}"}
        return self._sample_pod | {"metadata": metadata, "spec": spec} | status


def write_kubeconfig(path: Path, server: str) -> None:
    config = {
        "current-context": "flood",
        "contexts": [{"name": "flood", "context": {"cluster": "flood", "user": "flood"}}],
        "clusters": [{"name": "flood", "cluster": {"server": server}}],
        "users": [{"name": "flood", "user": {"token": "none"}}],
    }
    path.write_bytes(orjson.dumps(config))
