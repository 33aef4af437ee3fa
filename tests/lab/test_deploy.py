"""deploy.yml: what arrives in the container, what is refused, and what is pruned."""

import os

from lab import wait_for
from tests.lab.deploying import (
    DEST,
    STATE,
    as_release,
    current,
    each_its_own,
    exists,
    leftovers,
    listing,
    notes,
    pushes,
    releases,
    seen,
    single_files,
)
from tests.lab.harness import alive, train

ODD_NAMES = ["a b", "-rf", 'it\'s "$HOME" `x`', "line\nbreak", "naïve/模型", "*", "..x", "back\\slash", "n" * 200]


def test_a_checkout_arrives_as_it_is_and_only_once(ansible, lab, node, both, tmp_path):
    lab.write_inventory(lab.inventory, {"pve1": {**lab.connection_vars("pve1", "ops"), "ansible_become": True}})
    project = as_release(
        ansible,
        tmp_path,
        gpu_containers=each_its_own({}, {"gpu_job_user": "trainer"}),
        gpu_deploy_exclude=["*.md"],
        gpu_deploy_shared=["checkpoints", "runs/logs"],
    )
    project.write(".gitignore", ".env\n")
    first_commit = project.commit()
    project.edit(2)
    for name in (*ODD_NAMES, os.fsdecode(b"latin-\xe9"), ".env", "notes.md", "checkpoints/local.pt"):
        project.write(name, "text")
    project.write("bin/run", "#!/bin/sh\n", 0o750)
    (project.folder / "link").symlink_to("bin/run")
    (project.folder / "dangling").symlink_to("/no/such place")
    old = [train(each) for each in both]

    play = project("deploy.yml", "-vvv").passed()

    assert alive(*old) == [True, True]
    assert play.output.count("PUT ") == 1, "one upload serves both containers"
    assert pushes(node) == 2
    assert leftovers(node, *both) == []
    deployment = play.container()["deployment"]
    assert (deployment["revision"], deployment["dirty"]) == (first_commit, True)
    for container, user in zip(both, ("root", "trainer")):
        assert releases(container) == [current(container)] == [f"{DEST}/releases/{deployment['release']}"]
        assert container.read(f"{DEST}/current/model.py") == "VERSION = 2\n"
        assert [container.read(f"{DEST}/current/{name}") for name in ODD_NAMES] == ["text"] * len(ODD_NAMES)
        assert container.run(f"cat {DEST}/current/latin-$(printf '\\351')").stdout == "text"
        assert not {".env", ".git", "notes.md"} & set(listing(container, f"{DEST}/current"))
        looked = container.run(f"cd {DEST}/current; stat -c '%a %U' bin/run; readlink link dangling")
        assert looked.stdout == f"750 {user}\nbin/run\n/no/such place\n"
        container.run(f"cd {DEST}/current; echo 1 >checkpoints/a; echo 2 >runs/logs/b", user=user)
        assert container.run(f"cd {DEST}/shared; cat checkpoints/* runs/logs/*").stdout == "1\n2\n"

    second_commit = project.commit()
    again = project("deploy.yml", "-vvv").passed()

    assert not again.changed
    assert pushes(node) == 2
    assert again.container()["deployment"] == {**deployment, "revision": second_commit, "dirty": False}
    assert second_commit in both[0].read(f"{STATE}/history.json")

    project.edit(3)
    project.write("new.py", "")
    (project.folder / "a b").unlink()
    look = f"find {DEST} {STATE} -printf '%p %C@\\n'"
    before = [each.run(look).stdout for each in both]
    planned = project("deploy.yml", "--check", "--diff", gpu_deploy_files=single_files("/srv/app")[:1]).passed()

    assert planned.changed
    assert [each.run(look).stdout for each in both] == before
    assert pushes(node) == 2 and not exists(both[0], "/srv/app")
    listed = [" ".join(line.split()[2:]) for line in planned.output.splitlines() if line.startswith("container 201: ")]
    assert listed == ["removed a b", "changed model.py", "added new.py", "added /srv/app/job.py"]


def test_single_files_get_their_place_mode_and_owner(ansible, node, both, tmp_path):
    project = as_release(ansible, tmp_path, gpu_deploy_src=None, gpu_deploy_dest=None, gpu_job_command=None)
    project.variables["gpu_deploy_files"] = [
        {"src": "job.py", "dest": "/srv/new folder/it's é.py", "mode": "0750", "owner": "trainer:root"},
        {"src": "model.py", "dest": "/root/model.py"},
    ]
    # Each of these would see the old model.py if the check did not run among the staged files.
    project.variables["gpu_deploy_check"] = "cd /root && python3 main.py && grep -q 1 /root/model.py ~/model.py"
    inodes = []
    for container in both:
        container.write("/root/model.py", "VERSION = 0\n", 0o640)
        container.write("/root/main.py", "import model\nassert model.VERSION == 1\n")
        inodes.append(container.run("stat -c %i /root/model.py").stdout)

    project("deploy.yml").passed()

    for container, inode in zip(both, inodes):
        looked = container.run("stat -c '%a %U:%G' /srv/new* /srv/new*/* /root/model.py").stdout
        assert looked == "755 trainer:root\n750 trainer:root\n640 root:root\n"
        assert container.read("/root/model.py") == "VERSION = 1\n"
        assert container.run("stat -c %i /root/model.py").stdout != inode, "renamed into place, not rewritten"
    assert leftovers(node, *both) == []
    assert not project("deploy.yml").passed().changed
    assert pushes(node) == 2


def test_bad_input_is_refused_before_anything_is_sent(ansible, node, tmp_path):
    project = as_release(ansible, tmp_path)
    project.write("last.ckpt", "x" * (2 << 20))

    assert "last.ckpt (2.0 MiB)" in project("redeploy.yml", gpu_deploy_max_mib=1).failed("source_too_large").output
    project("redeploy.yml", gpu_deploy_dest="/").failed("bad_input")
    assert (
        str(project.folder / "nowhere") in project("deploy.yml", gpu_deploy_src="nowhere").failed("bad_source").output
    )
    assert node.pct_calls() == [] and listing(node, "/var/tmp") == []


def test_pruning_keeps_what_is_needed_and_says_why(ansible, both, tmp_path):
    project = as_release(ansible, tmp_path, gpu_deploy_keep=1, gpu_deploy_shared=["data"])
    shipped = []

    def deploy(version, **variables):
        project.edit(version)
        play = project("deploy.yml", **variables).passed()
        shipped.append(current(both[0]))
        return play

    deploy(1)
    user = both[1].spawn("sleep 600", cwd=f"{DEST}/current")
    for container in both:
        container.run(f"cd {DEST}/current; echo kept >data/set; python3 -m compileall -q .; mkdir ../by-hand")
    both[0].write(f"{DEST}/current/out/model.pt", "weights")
    deploy(2)
    both[0].run(f"cd {DEST}/current; python3 -m compileall -q .")
    play = deploy(3)

    assert "What the job wrote there stays: out/model.pt" in notes(play, 200)
    assert f"PID {user.pid} (sleep 600) still runs from it" in notes(play, 201)

    deploy(3, gpu_job_command="python3 job.py --tag only-the-command-changed")

    for container in both:
        assert set(releases(container)) == {*shipped, f"{DEST}/releases/by-hand"}

    both[1].run(f"kill {user.pid}")
    wait_for(lambda: not user.alive())
    deploy(4)

    assert set(releases(both[0])) == {shipped[0], *shipped[2:], f"{DEST}/releases/by-hand"}
    assert set(releases(both[1])) == {*shipped[2:], f"{DEST}/releases/by-hand"}
    assert both[0].read(f"{shipped[0]}/out/model.pt") == "weights"
    assert listing(both[0], shipped[0]) == ["out"]
    assert [each.read(f"{DEST}/current/data/set") for each in both] == ["kept\n"] * 2


def test_an_altered_release_gets_a_fresh_copy_and_a_damaged_record_only_stops_pruning(ansible, both, tmp_path):
    project = as_release(ansible, tmp_path)
    project("deploy.yml").passed()
    first = current(both[0])
    both[0].write(f"{first}/model.py", "VERSION = 9\n")
    both[1].run(f"rm {first}/job.py")
    both[1].write("/var/lib/gpuops/colleague/history.json", "{")

    play = project("deploy.yml").passed()

    assert [current(each) for each in both] == [f"{first}.2"] * 2
    assert both[0].run(f"cat {first}/model.py {first}.2/model.py").stdout == "VERSION = 9\nVERSION = 1\n"
    assert "was altered in the container (model.py)" in notes(play, 200)
    assert "colleague/history.json is damaged" in notes(play, 201)


def test_a_failed_transfer_leaves_the_old_run_and_no_litter(ansible, node, both, tmp_path):
    project = as_release(ansible, tmp_path, gpu_deploy_shared=["data"], gpu_job_resume=True)
    both[0].run(f"mkdir {DEST}; mount -t tmpfs -o size=3m,mode=755 tmpfs {DEST}")
    project("redeploy.yml").passed()
    old = [process for each in both for process in each.find("job.py")]
    first = current(both[0])
    both[0].write(f"{DEST}/current/data/set", "kept")

    def nothing_happened():
        assert alive(*old) == [True, True]
        assert [(current(each), releases(each)) for each in both] == [(first, [first])] * 2
        assert leftovers(node, *both) == []

    project.write("weights", "x" * (4 << 20))
    node.fault(201, push_truncate=100)
    play = project("redeploy.yml").failed("push_failed")

    assert play.codes(200) == play.codes(201) == {"push_failed"}
    assert "(100 of " in seen(play, 201)
    nothing_happened()

    node.clear_faults()
    project.write("weights", "x" * (2 << 20))  # the archive fits, but not its content beside it
    both[1].run("cp /usr/bin/tar /tmp; rm /usr/bin/tar")
    play = project("redeploy.yml").failed("write_failed", "missing_program")
    both[1].run("cp /tmp/tar /usr/bin")

    assert "unpacking failed" in seen(play, 200) and "no tar" in seen(play, 201)
    nothing_happened()

    node.run("mount -t tmpfs -o size=64k tmpfs /var/tmp")
    try:
        project("redeploy.yml").failed("upload_failed")
        nothing_happened()
    finally:
        node.run("umount /var/tmp")

    both[0].run(f"mount -o remount,size=16m {DEST}")
    project("redeploy.yml").passed()

    assert alive(*old) == [False, False]
    assert [each.run(f"wc -c <{DEST}/current/weights").stdout for each in both] == [f"{2 << 20}\n"] * 2
    assert both[0].read(f"{DEST}/current/data/set") == "kept"
    assert leftovers(node, *both) == []
