"""Shared paths that change, and links on either side."""

from tests.lab.deploying import (
    DEST,
    ByModules,
    current,
    exists,
    leftovers,
    listing,
    notes,
    pushes,
)
from tests.lab.harness import train

SHARED = f"{DEST}/shared"


def test_a_shared_path_that_is_widened_stays_writable(module, node, tmp_path):
    container, project = node[201], ByModules(module, tmp_path, 201, user="trainer")
    project.deploy(shared=["outputs/ckpt", "runs/logs"]).passed()
    container.run(f"chown root: {SHARED}/runs; echo kept >{SHARED}/outputs/ckpt/last.pt")  # as 1.0.0 made it

    call = project.deploy(shared=["outputs", "runs"]).passed()

    container.run(f"cd {DEST}/current; touch outputs/metrics.csv runs/list; grep kept outputs/ckpt/*", user="trainer")
    assert notes(call, 201) == ""


def test_a_shared_path_that_the_job_cannot_write_to_is_named(module, node, tmp_path):
    container, project = node[200], ByModules(module, tmp_path, shared=["ckpt", "data"])
    project.deploy().passed()
    container.run(f"rmdir {SHARED}/data; ln -s /mnt/unmounted {SHARED}/data")

    unwritable, dangling = project.deploy(user="trainer").passed().container()["notes"]

    assert f"trainer cannot write to {SHARED}/ckpt" in unwritable and f"{SHARED}/data is a link" in dangling
    container.run(unwritable.partition("run there: ")[2])
    container.run(f"touch {DEST}/current/ckpt/last.pt", user="trainer")


def test_files_that_a_change_of_the_shared_paths_leaves_behind_are_named(module, node, tmp_path):
    container, project = node[200], ByModules(module, tmp_path)
    project.deploy(shared=["logs", "unused"]).passed()
    container.run(f"cd {DEST}/current; mkdir ckpt; echo 7 >ckpt/last.pt; echo 1 >logs/a")
    project.write("data/vocab.txt", "a")
    first, shared = current(container), ["ckpt", "data", "fresh"]

    planned = project.deploy(shared=shared, check_mode=True).passed().container()["notes"]
    moved, not_shipped, dropped = project.deploy(shared=shared).passed().container()["notes"]

    assert planned == [moved, not_shipped, dropped]
    assert f"without what the job had in {first}/ckpt" in moved
    assert f"{SHARED}/data is empty" in not_shipped and dropped.startswith("logs is no longer shared")
    container.run(f"rmdir {SHARED}/ckpt; " + moved.partition("along: ")[2])  # as after --check
    assert container.read(f"{DEST}/current/ckpt/last.pt") == "7\n"
    assert notes(project.deploy(shared=shared).passed()) == ""


def test_a_link_at_a_destination_is_not_replaced(module, node, tmp_path):
    container, project = node[200], ByModules(module, tmp_path)
    container.run(f"mkdir -p {DEST}/runs/42; ln -s runs/42 {DEST}/current; echo old >/srv/model.py")
    container.run("ln -s /srv/model.py /root/model.py; ln -s /srv/gone /root/job.py")
    old = train(container)

    assert "current is a link to runs/42" in project.redeploy().failed("write_failed").failures[0]["seen"]
    for name, target in (("model.py", "/srv/model.py"), ("job.py", "/srv/gone")):
        call = project.redeploy(src=None, dest=None, files=[{"src": name, "dest": f"/root/{name}"}])
        assert f"/root/{name} is a link to {target}" in call.failed("write_failed").failures[0]["seen"]

    links = container.run(f"readlink {DEST}/current /root/model.py /root/job.py").stdout
    assert links == "runs/42\n/srv/model.py\n/srv/gone\n" and old.alive()


def test_a_link_that_leaves_the_source_is_refused_or_named(module, node, tmp_path):
    container, project = node[200], ByModules(module, tmp_path)
    (tmp_path / "common").mkdir()
    for name, target in {"common": "../common", "data": "/mnt", "later": "/no/such/disk"}.items():
        (project.folder / name).symlink_to(target)
    old = train(container)

    refused = project.redeploy().failed("bad_source")

    assert refused.failures[0]["seen"].endswith("common -> ../common") and old.alive() and not exists(container, DEST)
    said = notes(project.deploy(exclude=["common"]).passed())
    assert "nowhere: later -> /no/such/disk" in said and "own files: data -> /mnt" in said


def test_a_small_source_is_sent_with_the_first_call_and_a_large_one_when_asked_for(module, node, tmp_path):
    project = ByModules(module, tmp_path)

    def deploy():
        before = len(node.pct_calls())
        sent = project.deploy().passed().result["sent_bytes"]
        assert leftovers(node, node[200]) == []
        return bool(sent), sorted(call[0] for call in node.pct_calls()[before:])

    assert deploy() == (True, ["push"])
    assert deploy() == (True, []), "a small source is sent unasked, and not pushed"
    project.edit(2)
    node.fault(200, push_truncate=100)
    assert "(100 of " in project.deploy().failed("push_failed").failures[0]["seen"]
    node.clear_faults()
    assert deploy() == (True, ["push"])
    project.write("weights", "x" * (9 << 20))
    assert deploy() == (True, ["push"])
    assert deploy() == (False, [])


def test_an_upload_for_a_container_that_does_not_exist_is_removed(module, node, tmp_path):
    ByModules(module, tmp_path, 999).deploy().failed("container_missing")
    assert listing(node, "/var/tmp") == [] and pushes(node) == 0


def test_a_record_that_cannot_be_read_is_no_failed_write(module, node, tmp_path):
    node[200].run(f"mkdir -p {DEST}/.gpuops/folder.json")
    ByModules(module, tmp_path).deploy().failed("read_failed")
