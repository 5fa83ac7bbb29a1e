storage:
  postgres:
    postgres_url:
      env: DAGSTER_POSTGRES_URL

concurrency:
  runs:
    max_concurrent_runs: 4 # about one for each core of the code server
    tag_concurrency_limits:
      # A slow contract waits for its own last run, and does not fill every place.
      - key: dagster/schedule_name
        value:
          applyLimitPerUniqueValue: true
        limit: 1

python_logs:
  python_log_level: INFO # at DEBUG, a run prints the charts of all its checks

run_monitoring:
  enabled: true
  start_timeout_seconds: 300
  # Also the time after which a run that died with its container gives up its place.
  max_runtime_seconds: 3600

# What a run prints goes to its container's log, so the services share no disk.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

telemetry:
  enabled: false
nux:
  enabled: false
