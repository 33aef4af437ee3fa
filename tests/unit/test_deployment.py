"""A job's history, and the format in which containers keep it."""

import json

import pytest
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.failure import GpuOpsError
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.records import load_record
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.settings import JobSettings, Settings
from ansible_collections.gpuops.proxmox.plugins.module_utils._jobs.deployment import (
    Deployment,
    Job,
    PlacedFile,
    Release,
    StartChecks,
    job_from,
)
from ansible_collections.gpuops.proxmox.plugins.module_utils._jobs.formats import dump, history_of, run_of
from ansible_collections.gpuops.proxmox.plugins.module_utils._jobs.history import History

JOB = Job(["python3", "train.py"], {"SEED": "1"}, "root", None, None, [])
PROOF = StartChecks(None, None, 1, None)

# Containers hold records like these. If a change breaks them, it needs a new format number.
HISTORY_1 = """{"format": 1, "current_number": 2, "switching": false, "deployments": [{
  "release": {"dest": "/opt/train", "name": "0123456789ab.2", "id": "0123456789ab",
              "revision": "cccccccccccccccccccccccccccccccccccccccc", "dirty": true},
  "files": [{"dest": "/root/a.py", "mode": "0644", "owner": "0:0",
             "sha256": "dddddddddddddddddddddddddddddddddddddddddddddddddddddddddddddddd"}],
  "job": {"command": ["python3", "a.py"], "env": {"A": "1"}, "user": "ann", "venv": "/opt/venv", "chdir": "src",
          "devices": ["1"]},
  "proof": {"check": "true", "smoke": null, "gpus": 2, "ready": "^step"},
  "number": 2, "previous": 1, "by": "ann@laptop", "at": 1700000000}]}"""
RUN_1 = """{"format": 1, "deployment": 2, "fingerprint": "f", "rank_env": {"NODE_RANK": "0"},
  "log": "/var/log/gpuops/train/a.log", "by": "ann@laptop", "at": 1700000001, "verified": true}"""


def release(name, revision=None, dirty=False):
    return Release("/opt/train", name, name, revision, dirty)


def deployment(code=None, files=(), **job):
    return Deployment(release(code) if isinstance(code, str) else code, list(files), JOB._replace(**job), PROOF)


def file(content, dest="/root/a.py"):
    return PlacedFile(dest, content, "0644", "0:0")


def history(*codes):
    made = History([])
    for code in codes:
        made = made.switched_to(code if isinstance(code, Deployment) else deployment(code), "ann", 0)
    return made


@pytest.mark.parametrize(("text", "build"), [(HISTORY_1, history_of), (RUN_1, run_of)])
def test_format_1_is_read_and_written_unchanged(text, build):
    written = json.loads(dump(load_record("record", text, build)))
    assert written.pop("devices", []) == [], "a run now always says which GPUs it has"
    assert written == json.loads(text)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"format": 1', '"format": 2'),
        ("}]}", ""),
        (HISTORY_1, "[]"),
        ('"/opt/train"', '"/"'),
        ('"0123456789ab.2"', '"../.."'),
        ('"0644"', '"644; reboot"'),
        ('"A"', '"A;B"'),
        ('"ann",', '"ann\\nExecStart=x",'),
        ("1700000000", "1e999"),
    ],
)
def test_a_damaged_or_later_record_is_refused(old, new):
    with pytest.raises(GpuOpsError, match="bad_record"):
        load_record("record", HISTORY_1.replace(old, new), history_of)


def test_the_fingerprint_covers_what_runs_and_nothing_else():
    base = deployment("a", [file("1")])
    others = [deployment("b", [file("1")]), deployment("a", [file("2")])]
    changes = {"command": "x", "env": {}, "user": "ann", "venv": "v", "chdir": "d", "devices": ["0"]}
    others += [base._replace(job=JOB._replace(**{key: value})) for key, value in changes.items()]
    prints = [base.fingerprint(None), base.fingerprint("--resume"), *(each.fingerprint(None) for each in others)]
    assert len(set(prints)) == len(prints)
    same = base._replace(release=release("a", "c" * 40), proof=PROOF._replace(check="true"), number=7)
    assert same.fingerprint(None) == base.fingerprint(None)


def test_a_deployment_is_found_by_number_release_or_revision():
    known = history("aaaaaa11", release("bbbbbb22", "123456" + "c" * 34), "aaaaaa11")
    found = {name: known.named(name).number for name in ("current", "previous", "1", "aaaaaa", "123456")}
    assert found == {"current": 3, "previous": 2, "1": 1, "aaaaaa": 3, "123456": 2}
    for name in ("4", "aaaaa", "cccccc"):
        with pytest.raises(GpuOpsError, match=r"no_deployment.*1, 2, 3"):
            known.named(name)


def test_a_revision_means_the_commit_rather_than_later_edits_on_top_of_it():
    clean, edited = release("a", "c" * 40), release("b", "c" * 40, dirty=True)
    assert history(clean, edited).named("cccccc").release == clean
    assert history(edited).named("cccccc").release == edited


def test_rollbacks_go_further_back_and_skip_what_was_rolled_back():
    known = history("a", "b", "c")
    known = known.switched_to(known.rollback_target(3), "bob", 0)
    assert known.rollback_target(3).number == 2, "it has not been started yet"
    assert known.rollback_target(2).number == 1
    assert known.switched_to(deployment("d"), "bob", 0).rollback_target(4).number == 2


def test_a_deployment_that_never_ran_rolls_back_to_the_one_before():
    assert history("a", "b").rollback_target(1).number == history("a", "b").rollback_target(None).number == 1


def test_the_previous_release_stays_however_many_deployments_share_the_current_one():
    assert history("a", "b", "c", "c", "c").releases_to_keep("/opt/train", 1) == {"b", "c"}
    assert history("a", "b", "c", "d").releases_to_keep("/opt/train", 3) == {"b", "c", "d"}
    assert history("a", "b", "c", "d")._replace(current_number=2).releases_to_keep("/opt/train", 1) == {"a", "b", "d"}
    assert history("a").releases_to_keep("/opt/other", 1) == set()


def test_trimming_keeps_the_recent_and_the_one_that_ran_last():
    trimmed = history(*map(str, range(1, 31))).trimmed(1, [release("28").path, release("3").path], 3)
    assert [each.number for each in trimmed.deployments] == [3, *range(10, 28), 29, 30]


def test_replaced_files_that_nobody_deployed_become_the_previous_deployment():
    wanted = deployment(files=[file("new", "/root/main.py"), file("new")])
    first = History([]).replacing([file("by hand")], wanted, "ann", 0)
    assert first.previous.files == [file("new", "/root/main.py"), file("by hand")]
    again = first.replacing([file("hot fix")], first.current, "ann", 0)
    assert (again.current.files, again.previous.files[1]) == (wanted.files, file("hot fix"))
    assert again.replacing([file("new")], deployment(files=[file("next")]), "ann", 0).previous == again.current


def test_a_commit_replaces_a_dirty_label_but_no_clean_one():
    dirty, clean, later = release("a", "1" * 40, True), release("a", "2" * 40), release("a", "3" * 40)
    assert history(dirty).with_commit(clean).current.release == clean
    assert history(clean).with_commit(later).current.release == clean
    assert history(clean).with_commit(dirty).current.release == clean
    assert history(dirty).with_commit(release("b", "2" * 40)).current.release == dirty


def test_without_a_command_the_recorded_job_carries_on():
    recorded = deployment("a", user="ann")
    assert job_from(Settings(job=JobSettings(venv="/opt/venv")), recorded)[0] == recorded.job._replace(venv="/opt/venv")
    assert job_from(Settings(job=JobSettings(command="other")), recorded)[0] == Job("other", {}, "root", None, None, [])


def judged(known, **verdicts):
    """Marks deployments by the name of their release."""
    for recorded in known.deployments:
        if recorded.release.name in verdicts:
            known = known.judged(recorded.number, verdicts[recorded.release.name])
    return known


def test_new_fields_leave_the_fingerprints_of_1_0_0_alone():
    (old,) = load_record("record", HISTORY_1, history_of).deployments
    richer = old._replace(
        job=old.job._replace(resume_args="-r"), proof=old.proof._replace(probe="x", build="y"), proved=True
    )
    assert old.fingerprint(None) == richer.fingerprint(None)
    assert old.fingerprint(None) == "0860104af24b85f9333865ccd2cfa2e0990bd7559c53c9a0815ad3cf809313b3"
    assert old._replace(job=old.job._replace(service=True)).fingerprint(None) != old.fingerprint(None)


def test_new_fields_are_stored():
    (old,) = load_record("record", HISTORY_1, history_of).deployments
    job, checks = old.job._replace(service=True, resume_args=["-r"]), old.proof._replace(gpus=0, probe="x", build="y")
    known = History([old._replace(job=job, proof=checks, proved=False)], 2)
    run = load_record("record", RUN_1, run_of)._replace(
        failure="job_exited", extra_args="-a", arguments="-r -a", devices=[], edited=("/a",), env={}, boot="b:1"
    )
    run = run._replace(service=True, shared=True, resumes="earlier")
    assert (load_record("record", dump(known), history_of), load_record("record", dump(run), run_of)) == (known, run)


def test_a_deployment_that_has_run_once_stays_proved():
    assert judged(judged(history("a"), a=True), a=False).current.proved is True
    assert judged(judged(history("a"), a=False), a=True).current.proved is True


def test_a_plain_rollback_skips_what_failed_also_when_it_was_cut_off():
    known = judged(history("a", "b", "c", "d"), a=True, b=True, c=False, d=False)
    assert known.rollback_target(4).number == 2
    assert known._replace(current_number=2).rollback_target(4).number == 2
    assert known._replace(current_number=2).rollback_target(2).number == 1
    with pytest.raises(GpuOpsError, match=r"no_deployment.*1 failed, 2 failed"):
        judged(history("a", "b"), a=False, b=False).rollback_target(2)


@pytest.mark.parametrize("verdict", [False, None])
def test_the_last_good_deployment_outlasts_any_number_of_bad_or_untried_ones(verdict):
    known = judged(history("good"), good=True)
    for name in map(str, range(40)):
        known = known.switched_to(deployment(name), "ann", 0)
        known = known if verdict is None else judged(known, **{name: verdict})
        kept = known.releases_to_keep("/opt/train", 1)
        gone = [each.release.path for each in known.deployments if each.release.name not in kept]
        known = known.trimmed(1, gone, None)
    assert "good" in kept and len(kept) <= 3
    assert known.last_good.number == 1
    assert known.rollback_target(None).number == (1 if verdict is False else 40)


def test_what_was_started_last_can_be_named_and_is_kept():
    known = history("a", "b", "c", "d")._replace(last_started=1)
    assert known.named("running").number == 1
    assert known.releases_to_keep("/opt/train", 1) == {"a", "c", "d"}
