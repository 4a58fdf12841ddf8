# From the top of the checkout: docker build -f deploy/Dockerfile -t robustcast .
FROM python:3.12-slim AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY robustcast robustcast
COPY services services
COPY migrations migrations
RUN python -m venv /opt/robustcast \
 && /opt/robustcast/bin/pip install --no-cache-dir ".[postgres]"

FROM python:3.12-slim
RUN useradd --uid 10001 --home-dir /var/lib/robustcast --create-home robustcast
COPY --from=build /opt/robustcast /opt/robustcast
# The store's default place is beside the configuration, which is mounted read-only.
ENV PATH=/opt/robustcast/bin:$PATH \
    ROBUSTCAST_CONFIG=/etc/robustcast/robustcast.toml \
    ROBUSTCAST_STORE=sqlite:////var/lib/robustcast/robustcast.db \
    ROBUSTCAST_HEALTH_PORT=8080 \
    NUMBA_CACHE_DIR=/var/lib/robustcast/kernels
USER 10001
WORKDIR /var/lib/robustcast
VOLUME /var/lib/robustcast
EXPOSE 8080
HEALTHCHECK --start-period=60s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/healthz', timeout=10)"]
ENTRYPOINT ["robustcast"]
# Refuses to start unless ROBUSTCAST_READ_TOKEN or ROBUSTCAST_WRITE_TOKEN is set.
CMD ["serve", "--host", "0.0.0.0", "--port", "8080"]
