"""The message that tells a sink of a forecast, or of its end. It shares the outbox with the messages of incidents."""

from datetime import datetime

import msgspec

from collector.forecasts import wording
from collector.forecasts.model import Forecast, Outcome
from collector.incidents.model.causes import Severity

KIND = "forecast"  # In the outbox's `kind` column.


class ForecastMessage(msgspec.Struct, frozen=True, kw_only=True):
    id: str  # Stays the same across retries.
    severity: Severity
    at: datetime
    forecast: Forecast
    is_resend: bool = False

    @property
    def key(self) -> str:
        return f"forecast-{self.forecast.id}"

    @property
    def is_final(self) -> bool:
        return self.forecast.outcome is not Outcome.OPEN

    @property
    def event(self) -> str:
        return "ended" if self.is_final else "made"

    @property
    def title(self) -> str:
        ending = f" ({self.forecast.outcome.label})" if self.is_final else ""
        return f"Forecast{ending}: {wording.title(self.forecast)}"

    @property
    def text(self) -> str:
        return wording.result(self.forecast) if self.is_final else self.forecast.summary
