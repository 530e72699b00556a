# Alerts on the metrics of fanout_metrics. The thresholds are a start: set them to your own traffic.
# After a change, run: promtool test rules alerts.test.yml

groups:
  - name: fanout
    rules:
      - alert: FanoutAnswersFailing
        expr: |
          sum by (job, location) (rate(fanout_requests_total{status=~"5.."}[5m]))
            / sum by (job, location) (rate(fanout_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.location }} answers 5xx to {{ $value | humanizePercentage }} of its requests."

      # A quorum, an optional task or a 202 hides this from clients. A task that was cancelled, or
      # whose dependency failed, says nothing of its own servers.
      - alert: FanoutTaskFailing
        expr: |
          sum by (job, location, task) (rate(fanout_task_results_total{outcome!~"ok|cancelled|dependency"}[5m]))
            / sum by (job, location, task) (rate(fanout_task_results_total{outcome!~"cancelled|dependency"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the tasks of {{ $labels.location }}{{ with $labels.task }} named {{ . }}{{ end }} fail."

      # Failovers and retries hide this from the tasks' results.
      - alert: FanoutAttemptsFailing
        expr: |
          sum by (job, location) (rate(fanout_failed_attempts_total[5m]))
            / sum by (job, location) (rate(fanout_tasks_total[5m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.location }} has {{ $value | printf \"%.2f\" }} failed attempts for each task. fanout_log names the servers."

      - alert: FanoutServersNotUp
        expr: sum by (job, instance, host) (fanout_servers{state!="up"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Upstream {{ $labels.host }} has {{ $value }} server(s) that are not up. fanout_admin names them."

      - alert: FanoutTasksShed
        expr: sum by (job, location) (rate(fanout_tasks_shed_total[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.location }} sheds tasks, because a server has stalled and a worker is short of room."

      - alert: FanoutTasksSlow
        expr: |
          histogram_quantile(0.99, sum by (job, location, le) (rate(fanout_task_duration_seconds_bucket[5m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One task in a hundred of {{ $labels.location }} takes over {{ $value | printf \"%.1f\" }} s. fanout_log has the server and the phase."

      - alert: FanoutOverloaded
        expr: |
          sum by (job, instance) (rate(fanout_tasks_total{outcome="overloaded"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Tasks fail on {{ $labels.instance }} for want of memory or threads. See fanout_max_memory."

      - alert: FanoutQueueStanding
        expr: fanout_tasks_queued > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} tasks wait on {{ $labels.instance }}. See fanout_concurrency and fanout_max_runners."

      # The default limit is 1,024 in each worker, and the gauge is the sum of all workers.
      - alert: FanoutDetachedPilingUp
        expr: fanout_detached > 800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} fan-outs are detached on {{ $labels.instance }}. At fanout_max_detached, clients get 503."

      - alert: FanoutSpoolStanding
        expr: fanout_spool_pending > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} stored tasks wait on {{ $labels.instance }}. At the spool's max_size, clients get 503."

      - alert: FanoutSpansDropped
        expr: rate(fanout_spans_dropped_total[5m]) > 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "The collector is not taking the spans of {{ $labels.instance }}. The error log says why."
