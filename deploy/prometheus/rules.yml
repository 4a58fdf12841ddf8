# Replicas export the same figures, so each rule takes the maximum over them.
groups:
  # What the service cannot report about itself.
  - name: robustcast-health
    rules:
      - alert: RobustcastDown
        expr: absent(up{job="robustcast"} == 1)
        for: 5m
        labels:
          severity: page
        annotations:
          summary: No robustcast instance can be scraped
          description: The service or its store is down, or the read token has changed.

      - alert: RobustcastSilent
        # An hour past the job's own next slot, so one rule suits hourly and monthly schedules.
        # A job that runs and fails is not silent: it opens an incident.
        expr: >-
          time() - min by (stream, task) (robustcast_job_due_timestamp_seconds)
            > 3600 + 2 * max by (stream, task) (robustcast_job_duration_seconds)
          unless on (stream, task) robustcast_job_failing == 1
        for: 5m
        labels:
          severity: page
        annotations:
          summary: "[{{ $labels.stream }}] the {{ $labels.task }} job has stopped running"
          description: >-
            It was due {{ $value | humanizeDuration }} ago. Check that a process has its role, and
            that it is not stuck.

      - alert: RobustcastNeverRan
        # Each of a stream's four jobs is exported from its first run on.
        expr: >-
          group by (stream) (robustcast_queued_score_batches)
          unless count by (stream) (group by (stream, task) (robustcast_job_failing)) == 4
        for: 2h
        labels:
          severity: page
        annotations:
          summary: "[{{ $labels.stream }}] a job has never run"
          description: Check that the ingestor, trainer and monitor roles each have a process.

      - alert: RobustcastPagesUndelivered
        expr: >-
          max by (notifier) (robustcast_notifier_failing) == 1
          or max by (notifier) (min_over_time(robustcast_outbox_pending[10m])) > 0
        for: 10m
        labels:
          severity: page
        annotations:
          summary: "Pages are not reaching the notifier {{ $labels.notifier }}"
          description: "`robustcast alerts` lists what was missed, and `robustcast alerts test` says why."

  # Steps aside for a stream with an Alertmanager notifier, which sends the full diagnosis.
  - name: robustcast-incidents
    rules:
      - alert: RobustcastIncident
        expr: >-
          max by (stream, kind) (robustcast_paging_incidents) > 0
          unless on (stream) robustcast_notifiers{kind="alertmanager"}
        labels:
          severity: page
        annotations:
          summary: "[{{ $labels.stream }}] {{ $labels.kind }}"
          description: "`robustcast alerts --open` says what changed and what to do."
