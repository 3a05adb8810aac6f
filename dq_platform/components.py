"""What a plugin needs to add a source, a processor or a sink."""

from dq_platform.model.errors import DqError
from dq_platform.model.processors import ProcessorSettings
from dq_platform.model.protocols import Processor, Shipment, Since, Sink, Source
from dq_platform.model.registry import Registry
from dq_platform.model.sinks import SinkSettings
from dq_platform.model.sources import SourceSettings

__all__ = [
    "DqError",
    "Processor",
    "ProcessorSettings",
    "Registry",
    "Shipment",
    "Since",
    "Sink",
    "SinkSettings",
    "Source",
    "SourceSettings",
]
