# promtool test rules rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: down only when no replica answers
    interval: 1m
    input_series:
      - { series: 'up{job="robustcast", instance="a"}', values: 1x5 0x60 }
      - { series: 'up{job="robustcast", instance="b"}', values: 1x30 0x35 }
    alert_rule_test:
      - { alertname: RobustcastDown, eval_time: 25m }
      - alertname: RobustcastDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations:
              summary: No robustcast instance can be scraped
              description: The service or its store is down, or the read token has changed.

  - name: silent an hour past its own slot, unless it is failing
    interval: 1m
    input_series:
      - { series: 'robustcast_job_due_timestamp_seconds{stream="stopped", task="refit"}', values: 600x120 }
      - { series: 'robustcast_job_duration_seconds{stream="stopped", task="refit"}', values: 5x120 }
      - { series: 'robustcast_job_failing{stream="stopped", task="refit"}', values: 0x120 }
      - { series: 'robustcast_job_due_timestamp_seconds{stream="monthly", task="refit"}', values: 2592000x120 }
      - { series: 'robustcast_job_duration_seconds{stream="monthly", task="refit"}', values: 5x120 }
      - { series: 'robustcast_job_due_timestamp_seconds{stream="failing", task="refit"}', values: 600x120 }
      - { series: 'robustcast_job_duration_seconds{stream="failing", task="refit"}', values: 5x120 }
      - { series: 'robustcast_job_failing{stream="failing", task="refit"}', values: 1x120 }
    alert_rule_test:
      - { alertname: RobustcastSilent, eval_time: 70m }
      - alertname: RobustcastSilent
        eval_time: 100m
        exp_alerts:
          - exp_labels: { severity: page, stream: stopped, task: refit }
            exp_annotations:
              summary: "[stopped] the refit job has stopped running"
              description: It was due 1h 30m 0s ago. Check that a process has its role, and that it is not stuck.

  - name: a role that was never started
    interval: 1m
    input_series:
      - { series: 'robustcast_queued_score_batches{stream="whole"}', values: 0x130 }
      - { series: 'robustcast_job_failing{stream="whole", task="ingest"}', values: 0x130 }
      - { series: 'robustcast_job_failing{stream="whole", task="refit"}', values: 0x130 }
      - { series: 'robustcast_job_failing{stream="whole", task="forecast"}', values: 0x130 }
      - { series: 'robustcast_job_failing{stream="whole", task="monitor"}', values: 0x130 }
      - { series: 'robustcast_queued_score_batches{stream="partial"}', values: 0x130 }
      - { series: 'robustcast_job_failing{stream="partial", task="ingest"}', values: 0x130 }
    alert_rule_test:
      - alertname: RobustcastNeverRan
        eval_time: 125m
        exp_alerts:
          - exp_labels: { severity: page, stream: partial }
            exp_annotations:
              summary: "[partial] a job has never run"
              description: Check that the ingestor, trainer and monitor roles each have a process.

  - name: a notifier that keeps failing, and not one that stumbled
    interval: 1m
    input_series:
      - { series: 'robustcast_notifier_failing{notifier="slack"}', values: 1x30 }
      - { series: 'robustcast_outbox_pending{notifier="slack"}', values: 0x30 }
      - { series: 'robustcast_notifier_failing{notifier="email"}', values: 0x15 1x3 0x12 }
      - { series: 'robustcast_outbox_pending{notifier="email"}', values: 0x15 1x3 0x12 }
    alert_rule_test:
      - alertname: RobustcastPagesUndelivered
        eval_time: 19m
        exp_alerts:
          - exp_labels: { severity: page, notifier: slack }
            exp_annotations:
              summary: Pages are not reaching the notifier slack
              description: "`robustcast alerts` lists what was missed, and `robustcast alerts test` says why."

  - name: an incident pages by one route only
    interval: 1m
    input_series:
      - { series: 'robustcast_paging_incidents{stream="scraped", kind="risk_high", instance="a"}', values: 0 1x5 }
      - { series: 'robustcast_paging_incidents{stream="scraped", kind="risk_high", instance="b"}', values: 0 1x5 }
      - { series: 'robustcast_paging_incidents{stream="direct", kind="risk_high"}', values: 0 1x5 }
      - { series: 'robustcast_notifiers{stream="direct", kind="alertmanager"}', values: 1x6 }
    alert_rule_test:
      - { alertname: RobustcastIncident, eval_time: 0m }
      - alertname: RobustcastIncident
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: page, stream: scraped, kind: risk_high }
            exp_annotations:
              summary: "[scraped] risk_high"
              description: "`robustcast alerts --open` says what changed and what to do."
