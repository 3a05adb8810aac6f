"""The steps that Dagster's assets call: land, stage, check, promote. Each is safe to repeat and needs no Dagster."""
