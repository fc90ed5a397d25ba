"""SQL models for ClickHouse and Kafka streams. `Workspace` is where a Python program starts."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streambuild.api import Approval, Event, Plan, Refused, StreamBuildError, Workspace

__version__ = "0.2.0"
__all__ = ["Approval", "Event", "Plan", "Refused", "StreamBuildError", "Workspace"]


def __getattr__(name: str) -> object:
    # On first use, so that importing the package, and every command that needs no server, stays quick.
    if name in __all__:
        return getattr(import_module("streambuild.api"), name)
    raise AttributeError(f"module 'streambuild' has no attribute {name!r}")
