# The reference deployment on one machine: `docker compose up --build --wait`. See docs/operating.md.
name: counterfoil

x-temporal: &temporal
  TEMPORAL_ADDRESS: temporal:7233
  TEMPORAL_NAMESPACE: default

x-ours: &ours
  build: .
  init: true
  restart: unless-stopped

x-patience: &patience
  interval: 5s
  timeout: 10s
  retries: 24

x-postgres: &postgres
  image: postgres:16.15-bookworm
  command: [postgres, -c, max_connections=200]
  restart: unless-stopped
  healthcheck:
    <<: *patience
    # Over TCP, since the server that sets up a new database answers on the socket and then stops.
    test: [CMD, pg_isready, --host=127.0.0.1, --port=5432]

x-worker: &worker
  <<: *ours
  command: [python, worker.py, --health-port=8401]
  environment:
    <<: *temporal
    COUNTERFOIL_LEDGER: postgresql://counterfoil:${POSTGRES_PASSWORD:-local-only}@ledger:5432/counterfoil
    COUNTERFOIL_LOG_FORMAT: json
    SANDBOX_URL: http://sandbox:8787
    OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}
  depends_on:
    temporal-namespace: {condition: service_completed_successfully}
    ledger: {condition: service_healthy}
    sandbox: {condition: service_healthy}
  # Longer than a worker takes to drain, which is twice its tools' longest timeout, plus five seconds.
  stop_grace_period: 30s
  healthcheck:
    <<: *patience
    test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8401/readyz')"]

services:
  ledger:
    <<: *postgres
    environment:
      POSTGRES_USER: counterfoil
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-local-only}
    volumes: ["ledger:/var/lib/postgresql/data"]

  temporal-db:
    <<: *postgres
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-local-only}
    volumes: ["temporal-db:/var/lib/postgresql/data"]

  temporal-schema:
    image: temporalio/admin-tools:1.31.0
    environment:
      SQL_PASSWORD: ${POSTGRES_PASSWORD:-local-only}
    entrypoint: [sh, -euc]
    command:
      - |
        sql() { temporal-sql-tool --plugin postgres12 --ep temporal-db -p 5432 -u temporal --db "$$@"; }
        prepare() {
          sql "$$1" create
          sql "$$1" setup-schema -v 0.0
          sql "$$1" update-schema -d "/etc/temporal/schema/postgresql/v12/$$2/versioned"
        }
        prepare temporal temporal
        prepare temporal_visibility visibility
    depends_on:
      temporal-db: {condition: service_healthy}

  temporal:
    image: temporalio/server:1.31.0
    restart: unless-stopped
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: temporal-db
      POSTGRES_USER: temporal
      POSTGRES_PWD: ${POSTGRES_PASSWORD:-local-only}
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/dynamic.yaml
    configs:
      - {source: temporal, target: /etc/temporal/dynamic.yaml}
    ports: ["127.0.0.1:7233:7233"]
    depends_on:
      temporal-schema: {condition: service_completed_successfully}
    healthcheck:
      <<: *patience
      test: [CMD, nc, -z, 127.0.0.1, "7233"]

  temporal-namespace:
    image: temporalio/admin-tools:1.31.0
    environment: *temporal
    entrypoint: [sh, -euc]
    command:
      - |
        operator() { temporal operator "$$@" --namespace "$$TEMPORAL_NAMESPACE"; }
        prepare() {
          operator namespace describe >/dev/null || operator namespace create --retention 7d || return
          operator search-attribute create \
            --name CounterfoilStatus --type Keyword --name CounterfoilAgent --type Keyword \
            --name CounterfoilTenant --type Keyword --name CounterfoilNeedsPerson --type Bool
        }
        # The port opens before the server is ready, and a new namespace takes a moment to be known.
        for _ in $$(seq 120); do prepare && exit; sleep 1; done
        exit 1
    depends_on:
      temporal: {condition: service_healthy}

  temporal-ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    ports: ["127.0.0.1:8233:8080"]
    depends_on:
      temporal: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:8080/"]

  sandbox:
    <<: *ours
    command: [python, -m, counterfoil.sandbox, --host=0.0.0.0, --port=8787]
    ports: ["127.0.0.1:8787:8787"]
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8787/control/health')"]

  worker-1: *worker
  worker-2: *worker

  # It has Temporal's address and nothing else: no ledger, and no provider.
  serve:
    <<: *ours
    command: [counterfoil, serve, --host=0.0.0.0, --port=8400, "--temporal-ui=http://127.0.0.1:8233"]
    environment:
      <<: *temporal
      OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}
    ports: ["127.0.0.1:8400:8400"]
    depends_on:
      temporal-namespace: {condition: service_completed_successfully}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8400/readyz')"]

configs:
  temporal:
    # A worker looks for the search attributes once, as it starts, which is just after they are made.
    content: |
      system.forceSearchAttributesCacheRefreshOnRead:
        - value: true

volumes:
  ledger:
  temporal-db:
