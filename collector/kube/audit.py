"""What Inquest keeps of an entry in the API server's audit log. No part of a request's body is kept as it was sent."""

from datetime import datetime
from typing import Annotated

import msgspec

EVICT, REFUSED, CORDON, UNCORDON = "evict", "refused", "cordon", "uncordon"
GAP_SOURCE = "audit"
SERVICE_ACCOUNT = "system:serviceaccount:"

_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class AuditRequest(msgspec.Struct, frozen=True, order=True, omit_defaults=True, gc=False):
    """A pod's eviction, an eviction that a disruption budget refused, or a change to a node's cordon."""

    received_at: _Time
    completed_at: _Time
    action: str
    namespace: str  # Empty for a node.
    name: str
    user: str  # Who signed in, also if the request impersonates another user.
    impersonated_user: str = ""
    client: str = ""  # The first word of the user agent, which the caller chooses.
    uid: str = ""  # Few clients give the pod's UID.
    budget: str = ""  # The disruption budget that refused, if the reply names it.

    @property
    def caller(self) -> tuple[str, str]:
        return self.user, self.impersonated_user
