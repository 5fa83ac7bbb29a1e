name: contract-ops

x-environment: &environment
  DAGSTER_POSTGRES_URL: postgresql+psycopg2://contract_ops:${POSTGRES_PASSWORD:?set it in deploy/.env}@postgres:5432/contract_ops
  CODE_SERVER_HOST: code
  CODE_SERVER_PORT: "4000"

x-dagster: &dagster
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    args:
      EXTRAS: ${EXTRAS:-}
  environment: *environment
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # which rotates

services:
  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: contract_ops
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    shm_size: 256mb
    restart: unless-stopped
    healthcheck:
      # Over TCP, since the image first runs a passing server on its socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, contract_ops]
      interval: 5s
      retries: 12

  # Loads the contracts, and runs every job and sensor. Only it has the credentials for Slack and the data.
  code:
    <<: *dagster
    command: [dagster, code-server, start, --host, 0.0.0.0, --port, "4000", --module-name, contract_ops.definitions]
    env_file: .env
    environment:
      <<: *environment
      CONTRACT_OPS_STORE: postgresql://contract_ops:${POSTGRES_PASSWORD:?set it in deploy/.env}@postgres:5432/contract_ops
    volumes:
      - ${WORKSPACE:?set it in deploy/.env}:/workspace:ro
      - boundary:/var/lib/contract-ops
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      test: [CMD, dagster, api, grpc-health-check, --host, 127.0.0.1, --port, "4000"]
      interval: 60s
      timeout: 30s
      start_period: 180s

  webserver:
    <<: *dagster
    command: [dagster-webserver, --host, 0.0.0.0, --port, "3000", --workspace, /opt/dagster/workspace.yaml]
    ports: ["127.0.0.1:3000:3000"] # it has no login
    depends_on:
      code: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:3000/server_info')"]
      interval: 60s
      timeout: 30s
      start_period: 180s

  daemon:
    <<: *dagster
    command: [dagster-daemon, run, --workspace, /opt/dagster/workspace.yaml]
    depends_on:
      webserver: { condition: service_healthy } # so that two processes do not race to make Dagster's tables
    healthcheck:
      test: [CMD, dagster-daemon, liveness-check]
      interval: 60s
      timeout: 30s
      start_period: 180s

volumes:
  postgres:
  boundary:
