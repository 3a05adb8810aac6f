# Loads the project in DQ_PROJECT: DQ_PROJECT=dq-demo DAGSTER_HOME=$PWD/dq-demo/.dq/dagster dagster dev
load_from:
  - python_module:
      module_name: dq_platform.definitions
      location_name: dq_platform
