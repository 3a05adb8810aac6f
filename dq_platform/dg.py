"""What `dg` finds: the Component for defs.yaml."""

from dq_platform.orchestration.component import DqProjectComponent

__all__ = ["DqProjectComponent"]
