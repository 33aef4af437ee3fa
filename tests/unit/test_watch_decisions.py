"""Which jobs a pass restarts, and which changes of state it tells of."""

import pytest
from ansible_collections.gpuops.proxmox.plugins.plugin_utils._watch.changes import changes, message
from ansible_collections.gpuops.proxmox.plugins.plugin_utils._watch.decide import as_resumed, decide, no_job


def job(state, rank=None, name="train", run="run1", allowed=2, **restart):
    offer = {"allowed": allowed, "fruitless": 0, "obstacle": None, "only_silent": False, **restart}
    return {
        "name": name,
        "run": run,
        "state": state,
        "summary": f"is {state}",
        "evidence": None,
        "rank": None if rank is None else {"group": "train at 10.0.0.1", "number": rank, "of": 2},
        "restart": {"deployment": 4, "devices": ["1"], "beside_others": False, **offer} if allowed else None,
    }


def decided(*jobs):
    """One node for each job. Returns the nodes that restart, and the failures that stand."""
    decisions = decide({f"pve{at}": [{"vmid": 200, "jobs": [one]}] for at, one in enumerate(jobs)})
    failures = [found for decision in decisions.values() for found in decision.failures]
    return [node for node, decision in decisions.items() if decision.resumes], failures


@pytest.mark.parametrize("state", ["starting", "progressing", "serving", "finished", "stopped"])
def test_a_job_that_is_well_or_was_meant_to_end_is_left_alone(state):
    assert decided(job(state)) == ([], [])


@pytest.mark.parametrize("state", ["stalled", "crashed", "unhealthy"])
def test_by_default_a_failed_job_is_only_reported(state):
    restarted, [found] = decided(job(state, allowed=0))
    assert not restarted and (found["code"], found["seen"]) == (f"job_{state}", f"job train is {state}")


def test_a_restart_names_the_job_and_its_run():
    [resume] = decide({"pve": [{"vmid": 200, "jobs": [job("stalled", fruitless=1)]}]})["pve"].resumes
    assert (resume.job, resume.run, resume.beside_others) == ("train", "run1", False)
    assert resume.failure["code"] == "job_stalled"


@pytest.mark.parametrize(
    ("jobs", "why"),
    [
        ([job("crashed", fruitless=2)], "gave up after 2 restarts in a row that got no further"),
        ([job("crashed", obstacle="GPU 1 is taken")], "GPU 1 is taken"),
        ([job("stalled", only_silent=True)], "silence alone does not prove a hang"),
        ([job("crashed", 0)], "its 2 ranks restart together, and this pass saw 1"),
        ([job("crashed", 0), job("stopped", 1)], "rank 1 (container 200 on pve1) is stopped"),
        ([job("finished", 0), job("stalled", 1)], "rank 0 (container 200 on pve0) is finished"),
        ([job("crashed", 0), job("progressing", 1, allowed=0)], "gpu_watch_restarts is 0 for rank 1"),
    ],
)
def test_a_job_that_is_not_restarted_says_why(jobs, why):
    restarted, [found] = decided(*jobs)
    assert not restarted and why in found["seen"].partition("Not restarted: ")[2]


def test_ranks_restart_together_and_no_other_job_does():
    assert decided(job("progressing", 0), job("crashed", 1), job("progressing")) == (["pve0", "pve1"], [])


def test_a_quiet_rank_is_not_stalled_while_another_progresses():
    assert decided(job("progressing", 0), job("stalled", 1)) == ([], [])


def test_a_quiet_rank_does_not_use_up_the_restarts_of_the_others():
    assert decided(job("stalled", 0), job("stalled", 1, fruitless=9, only_silent=True)) == (["pve0", "pve1"], [])


def test_ranks_restart_only_if_there_is_proof_against_one_of_them():
    silent = job("stalled", 1, only_silent=True)

    restarted, failures = decided(job("stalled", 0, only_silent=True), silent)

    assert not restarted
    assert "gpu_watch_progress or gpu_watch_files" in failures[0]["seen"]
    assert not decided(job("starting", 0), silent)[0]
    assert decided(job("stalled", 0), silent) == (["pve0", "pve1"], [])
    assert decided(job("crashed", 0), silent) == (["pve0", "pve1"], [])


def test_two_jobs_of_one_container_are_resumed_in_one_pass():
    decision = decide({"pve": [{"vmid": 200, "jobs": [job("crashed", name="a"), job("stalled", name="b")]}]})["pve"]
    assert [resume.job for resume in decision.resumes] == ["a", "b"] and decision.failures == []
    assert as_resumed(decision.containers[0], "a")["job_state"] == "stalled"


def test_a_fresh_start_is_never_called_resumed():
    container = as_resumed({"vmid": 200, "jobs": [job("crashed")]}, "train", went_on=False)
    events, known = changes(report(*container["jobs"]), {})
    assert container["job_state"] == events[0]["state"] == "restarted"
    assert "resumed" not in message(events)["text"]
    assert not changes(report(job("progressing")), known)[0]


def report(*jobs, failures=()):
    containers = [{"vmid": 200, "jobs": list(jobs)}] if jobs else []
    return {"began": "now", "failures": [], "nodes": [{"name": "pve", "failures": failures, "containers": containers}]}


UNREACHABLE = report(failures=[{"vmid": None, "code": "unreachable", "seen": "no route"}])


def test_a_pass_with_nothing_to_watch_fails():
    assert [found["code"] for found in no_job(report(job("never started", run=None)))] == ["no_job"]
    assert not no_job(report(job("finished"))) and not no_job(UNREACHABLE)


def told(*reports):
    known, news = {}, []
    for one in reports:
        events, known = changes(one, known)
        news.append(",".join(event["state"] for event in events))
    return news


def test_each_change_is_told_once():
    states = ["starting", "progressing", "stalled", "stalled", "progressing", "finished", "finished"]
    assert told(*(report(job(state)) for state in states)) == ["", "", "stalled", "", "ok", "finished", ""]


def test_each_restart_and_each_new_crash_is_told():
    runs = [("resumed", "1"), ("resumed", "2"), ("progressing", "3"), ("crashed", "3"), ("crashed", "4")]
    assert told(*(report(job(state, run=run)) for state, run in runs)) == ["resumed"] * 2 + [""] + ["crashed"] * 2


def test_giving_up_is_told_with_the_failure():
    [container] = decide({"pve": [{"vmid": 200, "jobs": [job("crashed", fruitless=2)]}]})["pve"].containers
    [event], _known = changes(report(*container["jobs"]), {})
    assert "Not restarted: gave up" in event["detail"]


def test_a_container_is_not_well_again_while_its_job_is_down():
    start_failed = report(job("crashed"), failures=[{"vmid": 200, "code": "job_exited", "seen": "at once"}])
    assert told(start_failed, report(job("crashed"))) == ["job_exited,crashed", ""]


def test_a_job_without_a_log_is_told_once():
    unreadable = report(job("unknown"), failures=[{"vmid": 200, "code": "read_failed", "seen": "no log"}])
    assert told(unreadable, unreadable, report(job("progressing"))) == ["read_failed", "", "ok"]


def test_a_node_that_was_away_does_not_repeat_its_jobs():
    stalled = report(job("stalled"))
    assert told(stalled, UNREACHABLE, UNREACHABLE, stalled) == ["stalled", "unreachable", "", "ok"]


def test_a_jobs_words_cannot_ping_a_channel():
    events, _known = changes(report({**job("crashed"), "summary": "` <!channel> @all"}), {})
    assert message(events)["text"] == "now job train in container 200 on pve: crashed: `' &lt;!channel&gt; @all`"
