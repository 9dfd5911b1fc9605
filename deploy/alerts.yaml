# Prometheus alerting rules, for servers scraped as job "logitd".
groups:
  - name: logitd
    rules:
      - alert: LogitdNoReplicaReady
        expr: absent(logitd_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No logitd replica is taking calls.

      - alert: LogitdReplicaDown
        expr: up{job="logitd"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: LogitdRestarting
        expr: changes(logitd_start_time_seconds[30m]) >= 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. Its log names a lost GPU or a hung launch."

      - alert: LogitdOverloaded
        expr: |
          sum(rate(logitd_requests_total{code="RESOURCE_EXHAUSTED"}[5m]))
            / sum(rate(logitd_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are refused. Add replicas."

      - alert: LogitdSlowQueue
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(logitd_queue_seconds_bucket[5m]))) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The slowest 1% of requests wait over {{ $value | humanizeDuration }} on {{ $labels.instance }}."

      - alert: LogitdNanRows
        expr: sum(rate(logitd_rows_total{status="nan"}[5m])) / sum(rate(logitd_rows_total[5m])) > 0.001
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of rows hold NaN. The fault is in a caller's model."
