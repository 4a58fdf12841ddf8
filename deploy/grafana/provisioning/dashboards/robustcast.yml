apiVersion: 1
providers:
  - name: robustcast
    type: file
    options:
      path: /etc/grafana/dashboards
