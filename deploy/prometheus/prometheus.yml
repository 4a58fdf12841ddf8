global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: [alertmanager:9093]

scrape_configs:
  # The rules look for this job's name.
  - job_name: robustcast
    authorization:
      credentials_file: /run/secrets/read_token
    static_configs:
      - targets: [robustcast:8080]
