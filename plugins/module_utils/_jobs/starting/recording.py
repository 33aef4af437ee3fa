"""Records how a start went, and gathers what a person needs to know of a failed one."""

from __future__ import annotations

from ..._core.failure import Failure
from ..._core.tracebacks import error_of
from ..._linux.sockets import port_holders
from ..._linux.units import units_of_job
from ..._target.container import Container
from ..checks import FAILURE_LINES
from ..deployment import Deployment, Run
from ..logs import Log
from ..outputs import Outputs
from ..store import JobStore
from .service import Service


def record_success(store: JobStore, deployment: Deployment, run: Run) -> None:
    """Marks the run and its deployment as proved. The caller holds the job's lock."""
    history, latest = store.history(), store.run()
    judged = history.judged(deployment.number, started=True)
    if judged != history:
        store.save_history(judged)
    if latest and latest.id == run.id and not latest.verified:
        store.save_run(latest._replace(verified=True, failure=None))


def record_failure(container: Container, store: JobStore, deployment: Deployment, run: Run | None, code: str) -> None:
    """Marks the deployment and a run that never proved itself as failed. The caller holds the job's lock."""
    latest = store.run()
    if run and latest and latest.id == run.id and not latest.verified:
        # A service would crash again and again, and a job on the wrong GPU is in someone's way.
        if code == "job_wrong_gpu" or (code == "job_exited" and run.service):
            Service(container, store, smoke=False).abandon(run)
        store.save_run(latest._replace(failure=code))
    history = store.history()
    judged = history.judged(deployment.number, started=False)
    if judged != history:
        store.save_history(judged)


def listeners_in_the_way(container: Container, store: JobStore, deployment: Deployment, said: str) -> list[str]:
    """Names who listens on a port that a failed job wants. `said` is the end of its output."""
    job = deployment.job
    others = [process for process in container.reader.scan() if process.unit not in units_of_job(store.name)]
    return port_holders(others, said, str([job.command, deployment.proof.probe, *job.environment.values()]))


def explain_failure(
    container: Container, store: JobStore, output: Log | Outputs, deployment: Deployment, found: Failure
) -> Failure:
    """Puts the end of the output into the result, and adds to the failure who listens on the job's port."""
    excerpt = container.outcome.facts["log"] = output.excerpt(FAILURE_LINES, traceback=True)
    said = "\n".join([error_of(excerpt["traceback"]), *excerpt["tail"]])
    return found._replace(seen="; ".join([found.seen, *listeners_in_the_way(container, store, deployment, said)]))
