"""Evaluates sensors, and executes the runs that they ask for, on a real instance."""

import dagster as dg

from dq_platform import api


def datasets_of(requests):
    return [each.tags["dq/dataset"] for each in requests]


class Daemon:
    def __init__(self, root, instance, location=None):
        self.root, self.instance, self.location = root, instance, location
        self.definitions = None

    def load(self):
        self.definitions = api.definitions(project=self.root, location=self.location)
        return self.definitions

    def reloaded(self):
        self.load()
        return self

    def evaluate(self, sensor="dq_sources", cursor=None):
        """On the definitions as they were first loaded, like a code server that nobody has reloaded."""
        definitions = self.definitions or self.load()
        with dg.build_sensor_context(
            instance=self.instance, cursor=cursor, definitions=definitions, resources=definitions.resources
        ) as context:
            return definitions.resolve_sensor_def(sensor).evaluate_tick(context)

    def tick(self, sensor="dq_sources"):
        return self.evaluate(sensor).run_requests

    def on_schedule(self, name="things"):
        """The runs that a dataset's schedule asks for."""
        schedule = (self.definitions or self.load()).resolve_schedule_def(f"extract_{name}")
        return schedule.evaluate_tick(dg.build_schedule_context(self.instance)).run_requests

    def why(self, sensor="dq_sources"):
        return self.evaluate(sensor).skip_message

    def execute(self, request):
        job = self.definitions.resolve_job_def(request.job_name)
        return job.execute_in_process(request.run_config, self.instance, raise_on_error=False, tags=request.tags)

    def run(self, sensor="dq_sources"):
        return [self.execute(request) for request in self.tick(sensor)]

    def materialize(self, partition, *layers, name="things", **tags):
        """As a click on Materialize does."""
        keys = [dg.AssetKey([layer, name]) for layer in layers]
        job = self.load().resolve_implicit_global_asset_job_def()
        return job.execute_in_process(
            instance=self.instance, partition_key=partition, asset_selection=keys, tags=tags, raise_on_error=False
        )
