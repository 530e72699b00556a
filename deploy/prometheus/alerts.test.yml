# Each alert has a series that fires it, one just short of that, and a time too early.

rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'fanout_requests_total{location="/bad", status="200"}', values: 0+90x30}
      - {series: 'fanout_requests_total{location="/bad", status="502"}', values: 0+4x30}
      - {series: 'fanout_requests_total{location="/bad", status="504"}', values: 0+6x30}
      - {series: 'fanout_requests_total{location="/good", status="400"}', values: 0+96x30}
      - {series: 'fanout_requests_total{location="/good", status="502"}', values: 0+4x30}
    alert_rule_test:
      - {eval_time: 4m, alertname: FanoutAnswersFailing}
      - eval_time: 20m
        alertname: FanoutAnswersFailing
        exp_alerts:
          - exp_labels: {severity: critical, location: /bad}
            exp_annotations: {summary: /bad answers 5xx to 10% of its requests.}

  - interval: 1m
    input_series:
      - {series: 'fanout_task_results_total{location="/page", task="ads", outcome="ok"}', values: 0+80x30}
      - {series: 'fanout_task_results_total{location="/page", task="ads", outcome="timeout"}', values: 0+20x30}
      - {series: 'fanout_task_results_total{location="/page", task="ads", outcome="cancelled"}', values: 0+900x30}
      - {series: 'fanout_task_results_total{location="/page", task="user", outcome="ok"}', values: 0+91x30}
      - {series: 'fanout_task_results_total{location="/page", task="user", outcome="status"}', values: 0+9x30}
      - {series: 'fanout_task_results_total{location="/page", task="user", outcome="dependency"}', values: 0+90x30}
      - {series: 'fanout_task_results_total{location="/purge", outcome="connect"}', values: 0+1x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: FanoutTaskFailing}
      - eval_time: 20m
        alertname: FanoutTaskFailing
        exp_alerts:
          - exp_labels: {severity: warning, location: /page, task: ads}
            exp_annotations: {summary: 20% of the tasks of /page named ads fail.}
          - exp_labels: {severity: warning, location: /purge}
            exp_annotations: {summary: 100% of the tasks of /purge fail.}

  - interval: 1m
    input_series:
      - {series: 'fanout_tasks_total{location="/bad", outcome="ok"}', values: 0+100x30}
      - {series: 'fanout_failed_attempts_total{location="/bad", outcome="connect"}', values: 0+25x30}
      - {series: 'fanout_tasks_total{location="/good", outcome="ok"}', values: 0+100x30}
      - {series: 'fanout_failed_attempts_total{location="/good", outcome="connect"}', values: 0+4x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: FanoutAttemptsFailing}
      - eval_time: 20m
        alertname: FanoutAttemptsFailing
        exp_alerts:
          - exp_labels: {severity: warning, location: /bad}
            exp_annotations: {summary: /bad has 0.25 failed attempts for each task. fanout_log names the servers.}

  - interval: 1m
    input_series:
      - {series: 'fanout_task_duration_seconds_bucket{location="/bad", le="2.5"}', values: 0+95x30}
      - {series: 'fanout_task_duration_seconds_bucket{location="/bad", le="5"}', values: 0+100x30}
      - {series: 'fanout_task_duration_seconds_bucket{location="/bad", le="+Inf"}', values: 0+100x30}
      - {series: 'fanout_task_duration_seconds_bucket{location="/good", le="2.5"}', values: 0+199x30}
      - {series: 'fanout_task_duration_seconds_bucket{location="/good", le="5"}', values: 0+200x30}
      - {series: 'fanout_task_duration_seconds_bucket{location="/good", le="+Inf"}', values: 0+200x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: FanoutTasksSlow}
      - eval_time: 20m
        alertname: FanoutTasksSlow
        exp_alerts:
          - exp_labels: {severity: warning, location: /bad}
            exp_annotations: {summary: One task in a hundred of /bad takes over 4.5 s. fanout_log has the server and the phase.}

  - interval: 1m
    input_series:
      - {series: 'fanout_tasks_total{instance="bad", outcome="overloaded"}', values: 0+1x30}
      - {series: 'fanout_tasks_total{instance="good", outcome="overloaded"}', values: 7+0x30}
      - {series: 'fanout_tasks_total{instance="good", outcome="timeout"}', values: 0+1x30}
      - {series: 'fanout_tasks_queued{instance="bad"}', values: 1001+0x30}
      - {series: 'fanout_tasks_queued{instance="good"}', values: 5000+0x8 1000+0x8 5000+0x8}
      - {series: 'fanout_detached{instance="bad"}', values: 801+0x30}
      - {series: 'fanout_detached{instance="good"}', values: 800+0x30}
      - {series: 'fanout_spool_pending{instance="bad"}', values: 1001+0x30}
      - {series: 'fanout_spool_pending{instance="good"}', values: 5000+0x8 1000+0x8 5000+0x8}
      - {series: 'fanout_spans_dropped_total{instance="bad"}', values: 0+1x30}
      - {series: 'fanout_spans_dropped_total{instance="good"}', values: 9+0x30}
    alert_rule_test:
      - {eval_time: 4m, alertname: FanoutOverloaded}
      - {eval_time: 9m, alertname: FanoutQueueStanding}
      - {eval_time: 4m, alertname: FanoutDetachedPilingUp}
      - {eval_time: 14m, alertname: FanoutSpoolStanding}
      - {eval_time: 9m, alertname: FanoutSpansDropped}
      - eval_time: 20m
        alertname: FanoutOverloaded
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: Tasks fail on bad for want of memory or threads. See fanout_max_memory.}
      - eval_time: 20m
        alertname: FanoutQueueStanding
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: 1001 tasks wait on bad. See fanout_concurrency and fanout_max_runners.}
      - eval_time: 20m
        alertname: FanoutDetachedPilingUp
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "801 fan-outs are detached on bad. At fanout_max_detached, clients get 503."}
      - eval_time: 20m
        alertname: FanoutSpoolStanding
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "1001 stored tasks wait on bad. At the spool's max_size, clients get 503."}
      - eval_time: 20m
        alertname: FanoutSpansDropped
        exp_alerts:
          - exp_labels: {severity: info, instance: bad}
            exp_annotations: {summary: The collector is not taking the spans of bad. The error log says why.}

  - interval: 1m
    input_series:
      - {series: 'fanout_servers{host="bad", state="failed"}', values: 1+0x3 0+0x26}
      - {series: 'fanout_servers{host="bad", state="stalled"}', values: 0+0x3 1+0x26}
      - {series: 'fanout_servers{host="good", state="up"}', values: 3+0x30}
      - {series: 'fanout_servers{host="good", state="cooling"}', values: 0+0x3 1+0x3 0+0x22}
      - {series: 'fanout_tasks_shed_total{location="/bad"}', values: 0+0x9 1+1x20}
      - {series: 'fanout_tasks_shed_total{location="/good"}', values: 7+0x30}
    alert_rule_test:
      - {eval_time: 4m, alertname: FanoutServersNotUp}
      - {eval_time: 9m, alertname: FanoutTasksShed}
      - eval_time: 7m
        alertname: FanoutServersNotUp
        exp_alerts:
          - exp_labels: {severity: warning, host: bad}
            exp_annotations: {summary: Upstream bad has 1 server(s) that are not up. fanout_admin names them.}
      - eval_time: 20m
        alertname: FanoutTasksShed
        exp_alerts:
          - exp_labels: {severity: critical, location: /bad}
            exp_annotations: {summary: "/bad sheds tasks, because a server has stalled and a worker is short of room."}
