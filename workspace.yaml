# `dagster dev` here opens the project in DQ_PROJECT, or else an example, which it makes in dq-demo.
load_from:
  - python_module:
      module_name: dq_platform.example
      location_name: dq_platform
