# export TOKENTHRIFT_ADMIN_TOKEN=$(openssl rand -hex 24)
# docker compose -f grafana/compose.yaml up --build
# Prometheus and Grafana ask for no password, so every port is published on loopback only.
name: tokenthrift

services:
  gateway:
    build: ${TOKENTHRIFT_SOURCE:-..}  # A checkout of tokenthrift, which has the Dockerfile.
    ports: ["127.0.0.1:8787:8787"]
    environment:
      TOKENTHRIFT_RULES: ${TOKENTHRIFT_RULES:-balanced}
      # For issued keys, set TOKENTHRIFT_ACCESS=keys and the provider key.
      TOKENTHRIFT_ACCESS: ${TOKENTHRIFT_ACCESS:-pass-through}
      TOKENTHRIFT_PROVIDER_KEY: ${TOKENTHRIFT_PROVIDER_KEY:-}
      TOKENTHRIFT_ADMIN_TOKEN: ${TOKENTHRIFT_ADMIN_TOKEN:?make one with openssl rand -hex 24}
    volumes: ["ledger:/data"]
    stop_grace_period: 35s  # The gateway gives open streams 30 seconds to finish.
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=100d
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    secrets: [admin_token]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.2.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tokenthrift-cost.json
    volumes:
      - ./provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./dashboards:/etc/grafana/dashboards:ro
    depends_on: [prometheus]
    restart: unless-stopped

secrets:
  admin_token:
    environment: TOKENTHRIFT_ADMIN_TOKEN

volumes:
  ledger:
  prometheus:
