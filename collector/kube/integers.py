"""Integers as wide as the API's own. JSON has no such bound, and nothing here could store a wider one."""

from typing import Annotated

import msgspec

Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]
Int64 = Annotated[int, msgspec.Meta(gt=-(2**63), le=2**63 - 1)]
