# For promtool test rules: each alert fires where it should, and nowhere else.
rule_files: [../../../configs/prometheus/alerts.yaml]
tests:
  - name: ada is well, and the others are not
    interval: 1m
    input_series:
      - {series: 'up{job="kith", instance="ada"}', values: 1x20}
      - {series: 'kith_ready{job="kith", instance="ada"}', values: 1x20}
      - {series: 'kith_members{job="kith", instance="ada", state="alive"}', values: 2x20}
      - {series: 'kith_members{job="kith", instance="ada", state="dead"}', values: 1x20}
      - {series: 'kith_requests_total{job="kith", instance="ada", outcome="ok"}', values: 0+50x20}
      - {series: 'kith_requests_total{job="kith", instance="ada", outcome="not_found"}', values: 0+10x20}
      - {series: 'kith_store_free_bytes{job="kith", instance="ada"}', values: 5000000000x20}
      - {series: 'kith_resources_failing{job="kith", instance="ada"}', values: 0x20}
      - {series: 'up{job="kith", instance="ben"}', values: 1x20}
      - {series: 'kith_ready{job="kith", instance="ben"}', values: 0x20}
      - {series: 'kith_members{job="kith", instance="ben", state="alive"}', values: 1x20}
      - {series: 'kith_members{job="kith", instance="ben", state="dead"}', values: 1x20}
      - {series: 'kith_requests_total{job="kith", instance="ben", outcome="ok"}', values: 0+50x20}
      - {series: 'kith_requests_total{job="kith", instance="ben", outcome="unavailable"}', values: 0+10x20}
      - {series: 'kith_store_free_bytes{job="kith", instance="ben"}', values: 500000000x20}
      - {series: 'kith_resources_failing{job="kith", instance="ben"}', values: 1x20}
      - {series: 'up{job="kith", instance="cy"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname, instance, group) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="KithPeerDown", instance="cy"}', value: 1}
          - {labels: '{alertname="KithPeerNotReady", instance="ben"}', value: 1}
          - {labels: '{alertname="KithPeerAlone", instance="ben"}', value: 1}
          - {labels: '{alertname="KithRequestsFailing", instance="ben"}', value: 1}
          - {labels: '{alertname="KithDiskNearlyFull", instance="ben"}', value: 1}
          - {labels: '{alertname="KithServiceFailing", instance="ben"}', value: 1}
  - name: groups
    interval: 1m
    input_series:
      - {series: 'kith_group_replicas{job="kith", instance="ada", group="whole"}', values: 3x20}
      - {series: 'kith_group_replicas_up{job="kith", instance="ada", group="whole"}', values: 3x20}
      - {series: 'kith_group_writable{job="kith", instance="ada", group="whole"}', values: 1x20}
      - {series: 'kith_group_failures_tolerated{job="kith", instance="ada", group="whole"}', values: 1x20}
      - {series: 'kith_group_replicas{job="kith", instance="ada", group="single"}', values: 1x20}
      - {series: 'kith_group_replicas_up{job="kith", instance="ada", group="single"}', values: 1x20}
      - {series: 'kith_group_writable{job="kith", instance="ada", group="single"}', values: 1x20}
      - {series: 'kith_group_failures_tolerated{job="kith", instance="ada", group="single"}', values: 0x20}
      - {series: 'kith_group_replicas{job="kith", instance="ada", group="split"}', values: 3x20}
      - {series: 'kith_group_replicas_up{job="kith", instance="ada", group="split"}', values: 2x20}
      - {series: 'kith_group_writable{job="kith", instance="ada", group="split"}', values: 1x20}
      - {series: 'kith_group_failures_tolerated{job="kith", instance="ada", group="split"}', values: 0x20}
      - {series: 'kith_group_replicas{job="kith", instance="ben", group="split"}', values: 3x20}
      - {series: 'kith_group_replicas_up{job="kith", instance="ben", group="split"}', values: 1x20}
      - {series: 'kith_group_writable{job="kith", instance="ben", group="split"}', values: 0x20}
      - {series: 'kith_group_failures_tolerated{job="kith", instance="ben", group="split"}', values: 0x20}
      - {series: 'kith_group_replicas{job="kith", instance="ada", group="stopped"}', values: 3x20}
      - {series: 'kith_group_replicas_up{job="kith", instance="ada", group="stopped"}', values: 1x20}
      - {series: 'kith_group_writable{job="kith", instance="ada", group="stopped"}', values: 0x20}
      - {series: 'kith_group_failures_tolerated{job="kith", instance="ada", group="stopped"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname, instance, group) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="KithGroupAtRisk", group="split"}', value: 1}
          - {labels: '{alertname="KithGroupCannotWrite", group="stopped"}', value: 1}
  - name: schedules and kept tasks
    interval: 1m
    input_series:
      - {series: 'kith_schedule_failing_since_timestamp_seconds{name="fine"}', values: 0x20}
      - {series: 'kith_schedule_failing_since_timestamp_seconds{name="nightly"}', values: 60x20}
      - {series: 'kith_standing_tasks_running{name="fine"}', values: 0x20}
      - {series: 'kith_standing_tasks_running{name="whole"}', values: 2x20}
      - {series: 'kith_kept_copies{name="whole"}', values: 2x20}
      - {series: 'kith_standing_tasks_running{name="wiki"}', values: 1x20}
      - {series: 'kith_kept_copies{name="wiki"}', values: 2x20}
    promql_expr_test:
      - expr: count by (alertname, name) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="KithScheduleFailing", name="nightly"}', value: 1}
          - {labels: '{alertname="KithKeptTaskDown", name="wiki"}', value: 1}
