# The profile under which every dbt project runs. Its database lasts for one build.
dq_platform:
  target: build
  outputs:
    build:
      type: duckdb
      path: "{{ env_var('DQ_DBT_SCRATCH') }}/build.duckdb"
      schema: insight
      threads: 1
      plugins:
        - module: dq_platform.insights.dbt_plugin
      config_options:
        memory_limit: "{{ env_var('DQ_DBT_MEMORY') }}"
        threads: "{{ env_var('DQ_DBT_THREADS') }}"
        preserve_insertion_order: false
        autoinstall_known_extensions: false
