# Example Prometheus alerts for Kith; list this file under rule_files. They
# expect the scrape job to be called kith. See docs/reference/dashboard.md.
groups:
  - name: kith
    rules:
      - alert: KithPeerDown
        expr: up{job="kith"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: KithPeerNotReady
        expr: kith_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not joined its network. Its log says what it waits for."

      - alert: KithPeerAlone
        expr: kith_members{state="alive"} == 1 and ignoring (state) kith_members{state="dead"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} sees no other live member. Run peer doctor there."

      # One replica that is cut off does not stop a group, so all must agree.
      - alert: KithGroupCannotWrite
        expr: max by (job, group) (kith_group_writable) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The group {{ $labels.group }} has no write quorum. peer group show names the replicas that are down."

      - alert: KithGroupAtRisk
        expr: |
          max by (job, group) (
            kith_group_failures_tolerated == 0 and kith_group_writable == 1 and kith_group_replicas_up < kith_group_replicas
          ) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The group {{ $labels.group }} has a replica down, and one more failure may stop its writes."

      - alert: KithRequestsFailing
        expr: |
          sum by (job, instance) (rate(kith_requests_total{outcome=~"unavailable|unknown|error"}[5m]))
            / sum by (job, instance) (rate(kith_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "More than 5% of the requests to {{ $labels.instance }} fail."

      - alert: KithDiskNearlyFull
        expr: kith_store_free_bytes < 2 ^ 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has less than 1 GiB of disk left, and will soon refuse writes."

      - alert: KithServiceFailing
        expr: kith_resources_failing > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A service on {{ $labels.instance }} fails its check. peer resource list there says why."

      - alert: KithScheduleFailing
        expr: kith_schedule_failing_since_timestamp_seconds > 0
        labels: {severity: warning}
        annotations:
          summary: "The last run of the schedule {{ $labels.name }} failed. peer task status says why."

      - alert: KithKeptTaskDown
        expr: kith_standing_tasks_running < kith_kept_copies
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The kept task {{ $labels.name }} has too few copies running. peer task status says why."
