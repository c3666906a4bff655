"""Who asked the API server to evict a pod."""

from typing import Annotated

import msgspec

from collector.util.open_values import known_values

TOOLS = {
    "descheduler": "the descheduler",
    "cluster_autoscaler": "the cluster autoscaler",
    "karpenter": "Karpenter",
    "vpa": "the Vertical Pod Autoscaler",
}


class Evictor(msgspec.Struct, kw_only=True):
    """`user` is who signed in, and is known only from an audit log. `reason` is the descheduler's plugin."""

    kind: Annotated[str, known_values(*TOOLS, "cloud_provider", "service_account", "user")]
    source: Annotated[str, known_values("event", "audit_log")]
    user: str | None = None
    impersonated_user: str | None = None
    client: Annotated[str, known_values("kubectl", "oc")] | None = None
    reason: str | None = None

    def __str__(self) -> str:
        """A short phrase that can follow "evicted by"."""
        user = self.user and the_user(self.user, self.impersonated_user)
        who = " as ".join(filter(None, (TOOLS.get(self.kind), user))) or self.kind
        return f"{who} with {self.client}" if self.client else who


def the_user(user: str, impersonated_user: str | None) -> str:
    """Write this after "by", "as" or "Ask". The namespace filter and the anonymizer find the names by that form."""
    return f'user "{user}"' + (f' acting as user "{impersonated_user}"' if impersonated_user else "")
