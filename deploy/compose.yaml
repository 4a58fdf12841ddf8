# Put robustcast.toml and its data in ./site, and the four secrets in ./.env: see docs/deployment.md.
name: robustcast

services:
  robustcast:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    restart: unless-stopped
    init: true
    # Also hands over whatever else .env holds, such as SLACK_WEBHOOK_URL or FRED_API_KEY.
    env_file: .env
    environment:
      ROBUSTCAST_STORE: postgresql://robustcast@postgres/robustcast
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
      ROBUSTCAST_READ_TOKEN: ${ROBUSTCAST_READ_TOKEN:?set it in .env}
      ROBUSTCAST_WRITE_TOKEN: ${ROBUSTCAST_WRITE_TOKEN:?set it in .env}
    volumes:
      - ./site:/etc/robustcast:ro
      - robustcast:/var/lib/robustcast
    ports:
      - 127.0.0.1:8080:8080
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 1m
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: robustcast
      POSTGRES_DB: robustcast
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the image's first start runs a temporary server on the socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, robustcast]
      interval: 5s
      retries: 20

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    secrets: [read_token]
    volumes:
      - ./prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/rules.yml:/etc/prometheus/rules.yml:ro
      - prometheus:/prometheus
    ports:
      - 127.0.0.1:9090:9090

  alertmanager:
    image: prom/alertmanager:v0.28.1
    restart: unless-stopped
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
    volumes:
      - ./alertmanager/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager
    ports:
      - 127.0.0.1:9093:9093

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/robustcast.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports:
      - 127.0.0.1:3000:3000

secrets:
  read_token:
    environment: ROBUSTCAST_READ_TOKEN

volumes:
  robustcast:
  postgres:
  prometheus:
  alertmanager:
  grafana:
