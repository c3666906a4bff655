"""The daemon's metrics and tracer. They do nothing until `telemetry` sets up the SDK, which only `run` does."""

from opentelemetry import metrics, trace

tracer, meter = trace.get_tracer("inquest"), metrics.get_meter("inquest")
CLIENT, ERROR = trace.SpanKind.CLIENT, trace.StatusCode.ERROR
_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60)

INCIDENTS = meter.create_counter(
    "inquest.incidents", "{incident}", "Incidents found, by their first category and cause."
)
FORECASTS_ENDED = meter.create_counter("inquest.forecasts.ended", "{forecast}", "Forecasts, by their first outcome.")
GAPS = meter.create_counter("inquest.gaps", "{gap}", "Periods in which Inquest could not collect data.")
RECOVERY_LISTS = meter.create_counter("inquest.recovery.lists", "{list}", "Lists made to recover an outage.")
RECOVERY_BYTES = meter.create_counter("inquest.recovery.read", "By", "Size of the objects in those lists.")
SAMPLES = meter.create_counter("inquest.samples", "{sample}", "Attempts to sample a kubelet.")
DELIVERIES = meter.create_counter("inquest.deliveries", "{message}", "Attempts to deliver a message to a sink.")
COMMIT_SECONDS = meter.create_histogram(
    "inquest.commit.duration", "s", "Duration of a database commit.", explicit_bucket_boundaries_advisory=_BUCKETS
)
DELIVERY_SECONDS = meter.create_histogram(
    "inquest.delivery.duration", "s", "Duration of a request to a sink.", explicit_bucket_boundaries_advisory=_BUCKETS
)
