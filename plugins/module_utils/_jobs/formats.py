"""The JSON in which a container keeps its records. docs/jobs.md describes it. No I/O."""

from .deployment import FORMAT, dump, history_of, load, release_of, run_of

__all__ = ["FORMAT", "dump", "history_of", "load", "release_of", "run_of"]
