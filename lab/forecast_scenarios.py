"""A real failure that comes slowly enough to be forecast: python -m lab.forecast_scenarios. It needs `lab node`."""

import json
import os
from pathlib import Path

from lab.cluster import Cluster, Object, container, grow, pod, priority
from lab.scenarios import incident, start

# Takes 1 MiB every 1.5 s by the node's clock, so a busy host does not change the rate.
_LEAK = (
    """exec awk 'BEGIN{s="x";for(i=0;i<20;i++)s=s s;began=systime();"""
    """while(n<450){while(n<(systime()-began)/1.5){n++;a[n]=s n};system("sleep 3")};system("sleep 9999")}'"""
)


def slow_leak(k: Cluster) -> list[Object]:
    """A high-priority pod leaks for about nine minutes, until the kubelet evicts a quiet low-priority one."""
    k.create(priority("high", 1000))
    k.create(pod("web/within-request", container(grow(60, 30), requests={"memory": "100Mi"})))
    start(k, pod("web/bystander", container(grow(130, 30), requests={"memory": "20Mi"})))
    start(k, pod("ml/leaker", container(_LEAK, requests={"memory": "50Mi"}), priorityClassName="high"))
    k.until("web/bystander", "Evicted", 1200)
    return [incident("web/bystander", "memory_pressure", first_ranked="web/bystander", top_consumer="ml/leaker")]


if __name__ == "__main__":
    cluster = Cluster(Path(os.environ["KUBECONFIG"]))
    cluster.reset()
    print(json.dumps({"why": slow_leak.__doc__, "incidents": slow_leak(cluster)}, indent=1))
