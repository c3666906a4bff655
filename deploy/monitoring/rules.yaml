# Alerts about Inquest itself. They expect a scrape job whose name holds "inquest".
groups:
  - name: inquest
    rules:
      - alert: InquestIsBlind
        expr: >-
          max by (job) (inquest_ready * inquest_leader) == 0
          or min by (job) (max by (job, instance) (inquest_watch_lag_seconds{resource=~"pods|events"})) > 180
          or max by (job) (up{job=~".*inquest.*"}) == 0
          or absent(up{job=~".*inquest.*"})
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Inquest is blind
          description: It is down, cannot watch or cannot store, so silence means nothing. Read /readyz and its log.
      - alert: InquestHadAGap
        expr: sum by (job) (increase(inquest_gaps_total{source=~"pods|events|investigator"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Inquest may have missed failures
          description: "`inquest coverage` tells when, and why."
      - alert: InquestCannotSampleNodes
        expr: sum by (job) (inquest_nodes{state="failing"}) / sum by (job) (inquest_nodes) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Inquest cannot sample over a quarter of the nodes
          description: Their incidents will have no signals and no culprit. `inquest coverage` has the reason for each.
      - alert: InquestAlertsAreStuck
        expr: max by (job, sink) (inquest_outbox_age_seconds) > 600
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Inquest's alerts are not reaching {{ $labels.sink }}
          description: They are kept and retried. `inquest alerts status` has the error.
      - alert: InquestHasDeadLetters
        expr: max by (job, sink) (inquest_outbox_messages{state="dead"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sink }} has refused some of Inquest's alerts"
          description: Mend the cause that `inquest alerts status` names, then run `inquest alerts retry`.
      - alert: InquestIsFallingBehind
        expr: max by (job) (inquest_queue_depth{queue="dossiers"}) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Failures come faster than Inquest stores them
          description: At 10,000 its watches pause. Check its CPU and its database.
      - alert: InquestConfigurationIsRefused
        expr: min by (job) (inquest_config_valid) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Inquest refused its new configuration
          description: It runs on the old one, and would not start again. Its log names the key.
