# For `dagster dev` in this folder, when DAGSTER_HOME is not set.
telemetry: {enabled: false}
nux: {enabled: false}
python_logs:
  managed_python_loggers: [dq_platform]
