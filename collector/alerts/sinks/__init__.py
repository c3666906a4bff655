"""A sink renders a message and judges a reply. A new one is a module here, its settings, and a row in this table."""

from collector import alert_settings
from collector.alerts.sinks.alertmanager import Alertmanager
from collector.alerts.sinks.base import Sink
from collector.alerts.sinks.otlp import Otlp
from collector.alerts.sinks.pagerduty import PagerDuty
from collector.alerts.sinks.slack import Slack
from collector.alerts.sinks.webhook import Webhook

SINKS: dict[type, type[Sink]] = {
    alert_settings.Webhook: Webhook,
    alert_settings.Alertmanager: Alertmanager,
    alert_settings.Slack: Slack,
    alert_settings.PagerDuty: PagerDuty,
    alert_settings.Otlp: Otlp,
}
