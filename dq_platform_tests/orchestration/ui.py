"""Asks Dagster's GraphQL API what its pages would show."""

import uuid

from dagster._core.remote_origin import InProcessCodeLocationOrigin
from dagster._core.test_utils import InProcessTestWorkspaceLoadTarget
from dagster._core.types.loadable_target_origin import LoadableTargetOrigin
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster_graphql.test.utils import execute_dagster_graphql

LOCATION = """
from pathlib import Path
from dq_platform.orchestration.location import CodeLocation
from dq_platform.orchestration.project_definitions import Repository
defs = Repository(CodeLocation(Path(__file__).parent, {!r}))
"""
ASSETS = """{ assetNodes {
  assetKey { path } description partitionKeys dependencyKeys { path } repository { location { name } }
  assetPartitionStatuses { ... on DefaultPartitionStatuses {
    materializedPartitions failedPartitions materializingPartitions } }
  assetMaterializations(limit: 1) { timestamp metadataEntries { label ... on IntMetadataEntry { intValue } } }
  assetChecksOrError { ... on AssetChecks { checks {
    name blocking
    executionForLatestMaterialization { status evaluation { description severity } }
    partitionStatuses { ... on AssetCheckDefaultPartitionStatuses {
      succeededPartitions failedPartitions inProgressPartitions skippedPartitions executionFailedPartitions } }
  } } }
} }"""


def by_file(statuses):
    """Each status's partitions, as {file: status}. A missing partition is left out."""
    found = {}
    for status, partitions in (statuses or {}).items():
        for partition in partitions:
            assert found.setdefault(partition[11:-9], status) == status
    return {file: status.removesuffix("Partitions") for file, status in found.items()}


class Asset:
    def __init__(self, node):
        self.node, self.partitions = node, node["partitionKeys"]
        self.statuses = by_file(node["assetPartitionStatuses"])
        self.checks = {each["name"]: each for each in node["assetChecksOrError"]["checks"]}

    @property
    def rows(self):
        entries = self.node["assetMaterializations"][0]["metadataEntries"]
        return next(each["intValue"] for each in entries if each["label"] == "dagster/row_count")

    def check(self, name):
        return by_file(self.checks[name]["partitionStatuses"])

    @property
    def state(self):
        last = self.checks["state"]["executionForLatestMaterialization"]
        return last["status"], last["evaluation"]["description"]


class Ui:
    def __init__(self, root, instance):
        self.root, self.instance = root, instance

    def workspace(self, *locations):
        origins = []
        for name in (None, *locations):
            file = self.root / f"location_{uuid.uuid4().hex}.py"
            file.write_text(LOCATION.format(name))
            origins.append(
                InProcessCodeLocationOrigin(LoadableTargetOrigin(python_file=str(file)), location_name=name or "main")
            )
        return WorkspaceProcessContext(self.instance, InProcessTestWorkspaceLoadTarget(origins))

    def ask(self, query, *locations, **variables):
        with self.workspace(*locations) as workspace, workspace.create_request_context() as request:
            return execute_dagster_graphql(request, query, variables).data

    def assets(self, *locations):
        """After a reload, by their keys, such as silver/things."""
        nodes = self.ask(ASSETS, *locations)["assetNodes"]
        return {"/".join(node["assetKey"]["path"]): Asset(node) for node in nodes}
