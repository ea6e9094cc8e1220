# The live demo on Redis, with Prometheus and Grafana. From a checkout, after `npm install`:
#
#   export FENCEPOST_API_KEY=$(openssl rand -hex 16)
#   docker compose -f monitoring/compose.yml up
name: fencepost

services:
  redis:
    image: redis:7-alpine
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 1s
      retries: 30

  demo:
    image: node:22-alpine
    working_dir: /fencepost
    command: [node, dist/cli/main.js, demo, --live, --host, 0.0.0.0]
    environment:
      REDIS_URL: redis://redis:6379
      FENCEPOST_API_KEY: ${FENCEPOST_API_KEY:?set it to 16 or more random characters}
    volumes:
      - ..:/fencepost:ro
    ports:
      - 127.0.0.1:7410:7410
    depends_on:
      redis:
        condition: service_healthy

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
    secrets: [api_key]
    ports:
      - 127.0.0.1:9090:9090

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      # Anyone on this machine may look, and nobody can log in.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/fencepost/dashboard.json
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/fencepost.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/fencepost.yml:ro
      - ./dashboard.json:/etc/fencepost/dashboard.json:ro
    ports:
      - 127.0.0.1:3000:3000

secrets:
  api_key:
    environment: FENCEPOST_API_KEY
