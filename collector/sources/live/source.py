"""The interface of a live source, the settings that it gets, and the handler that takes its observations."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from collector.config.file import Config
from collector.kubeclient.kubelet_trust import KubeletTrust
from collector.observations import Cursor, Observation


@dataclass(frozen=True)
class ClusterAccess:
    """How to connect to a cluster, and what to collect from it."""

    kubeconfig: str | None = None
    context: str | None = None
    namespaces: tuple[str, ...] = ()
    kubelet: str = "auto"
    kubelet_ca_file: Path | None = None
    kubelet_ca_configmap: str | None = None
    kubelet_insecure_as: str | None = None
    kubelet_insecure_tls: bool = False
    logs: bool = True
    audit_log: Path | None = None
    config: Config = field(default_factory=Config)

    @property
    def kubelet_trust(self) -> KubeletTrust:
        return KubeletTrust(
            self.kubelet_ca_file, self.kubelet_ca_configmap, self.kubelet_insecure_as, self.kubelet_insecure_tls
        )


class ObservationHandler(Protocol):
    def observe(self, observation: Observation) -> None:
        """Must not block: the API server drops a watch that is read slowly."""

    def advance(self, stream: str, cursor: Cursor) -> None:
        """Records that the stream has been observed up to the cursor."""

    @property
    def is_full(self) -> bool:
        """Whether the watches should pause."""


class LiveSource(Protocol):
    """Runs beside the watches, and learns from their observations what to fetch."""

    def on_watch(self, observation: Observation) -> None:
        """Gets every observation of every watch, so it must be fast."""

    async def run(self) -> None:
        """Runs until it is cancelled."""

    def gauges(self) -> dict[str, int]:
        """Current counts, for the metrics."""
