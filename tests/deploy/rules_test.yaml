rule_files: [../../deploy/monitoring/rules.yaml]
tests:
  - name: a healthy Inquest fires nothing
    interval: 1m
    input_series:
      - {series: 'up{job="inquest"}', values: 1x30}
      - {series: 'inquest_ready{job="inquest"}', values: 1x10 0 1x18}
      - {series: 'inquest_leader{job="inquest"}', values: 1x30}
      - {series: 'inquest_ready{job="inquest", instance="standby"}', values: 1x30}
      - {series: 'inquest_leader{job="inquest", instance="standby"}', values: 0x30}
      - {series: 'inquest_watch_lag_seconds{job="inquest", resource="pods"}', values: 45x30}
      - {series: 'inquest_gaps_total{job="inquest", source="pods"}', values: 2x30}
      - {series: 'inquest_gaps_total{job="inquest", source="summary"}', values: 0+1x30}
      - {series: 'inquest_nodes{job="inquest", state="failing"}', values: 1x30}
      - {series: 'inquest_nodes{job="inquest", state="sampled"}', values: 9x30}
      - {series: 'inquest_outbox_age_seconds{job="inquest", sink="slack"}', values: 30x30}
      - {series: 'inquest_outbox_messages{job="inquest", sink="slack", state="pending"}', values: 5x30}
      - {series: 'inquest_queue_depth{job="inquest", queue="dossiers"}', values: 5000x3 0x26}
      - {series: 'inquest_config_valid{job="inquest"}', values: 1x30}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m, exp_samples: []}
  - name: each way of being blind
    interval: 1m
    input_series:
      - {series: 'up{job="inquest-down"}', values: 0x10}
      - {series: 'inquest_ready{job="inquest-unready"}', values: 0x10}
      - {series: 'inquest_leader{job="inquest-unready"}', values: 1x10}
      - {series: 'inquest_ready{job="inquest-unready", instance="standby"}', values: 1x10}
      - {series: 'inquest_leader{job="inquest-unready", instance="standby"}', values: 0x10}
      - {series: 'inquest_watch_lag_seconds{job="inquest-stalled", resource="pods"}', values: 0+60x10}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="InquestIsBlind", alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{job="inquest-down"}', value: 1}
          - {labels: '{job="inquest-unready"}', value: 1}
          - {labels: '{job="inquest-stalled"}', value: 1}
  - name: not being scraped at all is blindness too, and every other rule can fire
    interval: 1m
    input_series:
      - {series: 'inquest_gaps_total{job="inquest", source="pods"}', values: 0x15 1x5}
      - {series: 'inquest_nodes{job="inquest", state="failing"}', values: 5x20}
      - {series: 'inquest_nodes{job="inquest", state="sampled"}', values: 5x20}
      - {series: 'inquest_outbox_age_seconds{job="inquest", sink="slack"}', values: 0+60x20}
      - {series: 'inquest_outbox_messages{job="inquest", sink="slack", state="dead"}', values: 1x20}
      - {series: 'inquest_queue_depth{job="inquest", queue="dossiers"}', values: 5000x20}
      - {series: 'inquest_config_valid{job="inquest"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="InquestIsBlind"}', value: 1}
          - {labels: '{alertname="InquestHadAGap"}', value: 1}
          - {labels: '{alertname="InquestCannotSampleNodes"}', value: 1}
          - {labels: '{alertname="InquestAlertsAreStuck"}', value: 1}
          - {labels: '{alertname="InquestHasDeadLetters"}', value: 1}
          - {labels: '{alertname="InquestIsFallingBehind"}', value: 1}
          - {labels: '{alertname="InquestConfigurationIsRefused"}', value: 1}
