route:
  receiver: on-call
  # The service has grouped the series already, so each incident is a page of its own.
  group_by: [alertname, stream, incident]
  repeat_interval: 24h

receivers:
  # Add your own slack_configs, email_configs or pagerduty_configs.
  # Until then, alerts show only on Alertmanager's own page.
  - name: on-call
