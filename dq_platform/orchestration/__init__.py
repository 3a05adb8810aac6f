"""Dagster's assets, checks, sensors and resources. What they show is a projection of the status."""

import warnings

# Partitioned asset checks are a preview feature. Dagster's minor version is pinned for that reason.
warnings.filterwarnings("ignore", message="Specifying a partitions_def on an AssetCheckSpec")
# Dagster raises this one against itself when it copies a sensor.
warnings.filterwarnings("ignore", message="Parameter `owners` of initializer `SensorDefinition")
