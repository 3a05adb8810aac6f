"""Takes deliveries through the gate: land, stage, review, promote. Each step is safe to repeat and needs no Dagster."""
