"""A job's deployments in their order, and the way back through them. No I/O."""

from .deployment import CURRENT_AND_PREVIOUS, History

__all__ = ["CURRENT_AND_PREVIOUS", "History"]
