"""What a record keeps of its workload's replicas for one failure."""

from datetime import datetime

import msgspec

from collector.incidents.model.impact import Impact


class MeasuredImpact(msgspec.Struct, omit_defaults=True):
    impact: Impact
    failed_at: datetime  # The latest failure that the impact covers.
    tolerance: int = 0  # How many replicas were missing anyway, and may be missing when the workload is back.
    is_final: bool = False  # The incident has resolved.
