"""A job stays stopped: its owner is told, and what else could start it is watched or named."""

import re

import pytest

from lab import engines, wait_for
from tests.lab.harness import TRAIN, WORKLOADS, start
from tests.lab.scenery import (
    PARENT,
    all_ready,
    files_in_tmp,
    frozen_cgroups,
    holding,
    is_active,
    killed,
    next_stage,
    notes_of,
    saving,
    service,
)


def run_line(engine, tail, options, command):
    """The container shares /tmp, so that its checkpoint outlives it."""
    return f"{engine} run -v /tmp:/tmp {options} {tail} {command}"


def running(container, engine):
    return set(container.run(f"{engine} ps --format '{{{{.Names}}}}'").stdout.split())


def start_again(container, notes, name):
    container.run(re.search(rf"To start \D*{name} again.*: (.*)", notes)[1])


def test_docker_stops_only_the_jobs_containers_and_does_not_bring_them_back(module, node):
    container, tail = node[200], engines.start_docker(node[200])
    script = f"sh -c '{saving(container, 'script')}; {next_stage('script')}'"
    container.run(run_line("docker", tail, "-d --name llm --restart always", saving(container, "llm")))
    container.run(run_line("docker", tail, "-d --name staged --restart unless-stopped", script))
    container.run(run_line("docker", tail, "-d --name box --restart always", "sleep 9999"))
    container.run(run_line("docker", tail, "--name kept", saving(container, "unit")).replace(" run ", " create ", 1))
    service(container, "wrapper", "/usr/bin/env docker start -a kept", "Restart=always")
    lines = {
        "client": run_line("docker", tail, "--rm", saving(container, "client")),
        "entered": f"docker exec box {saving(container, 'entered')}",
    }
    for way, line in lines.items():
        container.spawn(f'sh -c "{line}; {next_stage(way)}"')
    all_ready(container, 5)

    planned = module("pct_gpu_reset", check_mode=True).passed()
    done = module("pct_gpu_reset").passed()

    assert files_in_tmp(container) == {"llm", "script", "unit", "client", "entered"} and not killed(done)
    assert running(container, "docker") == {"box"} and not is_active(container, "wrapper")
    restarts = container.run("docker inspect -f '{{.RestartCount}} {{.State.Restarting}}' llm staged kept").stdout
    assert restarts.split() == ["0", "false"] * 3
    assert planned.container()["units"] == done.container()["units"] == ["wrapper.service"]
    for name in ("llm", "kept"):
        start_again(container, notes_of(done), name)
    wait_for(lambda: running(container, "docker") == {"box", "llm", "kept"}, 60)


def test_a_container_that_our_own_job_runs_goes_with_it_even_while_it_loads(module, node):
    container, tail = node[200], engines.start_docker(node[200])
    line = run_line("docker", tail, "--rm --name llm", f"python3 {TRAIN} --load-seconds 600 --ignore-term")
    service(container, "gpuops-job-train", f"/usr/bin/env {line}")
    wait_for(lambda: running(container, "docker") == {"llm"}, 60)

    done = module("pct_gpu_reset", scope="job", grace=1).passed()

    assert not running(container, "docker") and not container.find(TRAIN) and "KILL was needed for 1 " in notes_of(done)


def test_podman_is_stopped_with_the_unit_that_runs_it(module, node):
    container, tail = node[200], engines.set_up_podman(node[200])
    container.run(run_line("podman", tail, "-d --name alone --restart always", saving(container, "alone")))
    container.run(run_line("podman", tail, "--name llm", saving(container, "llm")).replace(" run ", " create ", 1))
    container.run("podman generate systemd --new --name llm --restart-policy=always >/etc/systemd/system/llm.service")
    container.run("podman rm llm; systemctl daemon-reload; systemctl start llm")
    all_ready(container, 2)

    done = module("pct_gpu_reset").passed()

    assert {"alone", "llm"} <= files_in_tmp(container) and not running(container, "podman")
    assert not is_active(container, "llm") and "systemctl start llm.service" in notes_of(done)
    assert "podman start alone" in notes_of(done)


def test_supervisord_stops_only_the_jobs_programs_and_allows_our_grace(module, node, both):
    for container in both:
        programs = {
            "slow": saving(container, "slow", "--checkpoint-seconds 3 --checkpoint-prints 200"),
            "staged": f"sh -c '{saving(container, 'staged')}; {next_stage('staged')}'",
            "site": f"{container.python} {WORKLOADS}/idle.py",
        }
        sections = (
            f"[program:{name}]\ncommand={line}\nautorestart=true\nstopwaitsecs=1\n" for name, line in programs.items()
        )
        container.write("/etc/supervisor/conf.d/all.conf", "".join(sections))
        container.run("systemctl start supervisor")
    for container in both:
        all_ready(container, 2)
    sites = [container.find("idle.py")[0] for container in both]

    done = module("pct_gpu_reset", containers=[200, 201]).passed()

    for container, site in zip(both, sites):
        assert {"slow", "staged"} <= files_in_tmp(container) and site.alive() and not frozen_cgroups(container)
        wait_for(lambda: container.run("supervisorctl status", check=False).stdout.count("STOPPED") == 2)  # noqa: B023
        assert container.read("/var/log/supervisord.log").count("spawned") == 3
    start_again(node[200], notes_of(done), "slow")
    all_ready(node[200], 1)


def test_a_run_that_supervisord_begins_before_it_is_told_leaves_no_worker_behind(module, node):
    """The parent exits by itself once it has saved. A slow supervisorctl gives the new run time to take a GPU."""
    container = node[200]
    job = f"python3 {WORKLOADS}/shapes.py --saver parent --channel unix --start exec /tmp/saved"
    settings = f"command={job}\nautorestart=true\nstartsecs=0\nstderr_logfile=/root/log\n"
    container.write("/etc/supervisor/conf.d/job.conf", f"[program:job]\n{settings}")
    slow = '#!/bin/sh\ncase " $* " in *" stop "*) sleep 3 ;; esac\nexec /usr/bin/supervisorctl "$@"\n'
    container.write("/usr/local/bin/supervisorctl", slow, 0o755)
    container.run("systemctl start supervisor")
    wait_for(lambda: "ready" in container.run("cat /root/log", check=False).stdout, 60)

    module("pct_gpu_reset").passed()

    assert "saved" in files_in_tmp(container)
    assert container.find("shapes.py") == []


def test_for_pm2_the_advice_stops_that_one_app(module, node):
    """pm2 is simulated by what it gives its apps: their number and its folder."""
    container = node[200]
    daemon = f"$ENV{{pm_id}} = 3; $ENV{{PM2_HOME}} = q(/root/.pm2); fork or exec q({container.python} {TRAIN}); sleep"
    start(container, f"perl -e '{daemon}'")

    assert "PM2_HOME=/root/.pm2 pm2 stop 3." in notes_of(module("pct_gpu_reset").passed())


def test_a_trigger_is_left_alone_and_named_however_far_away(module, node):
    container = node[200]
    units = {
        "proxy.socket": "[Socket]\nListenStream=/run/proxy.sock",
        "proxy.service": "[Unit]\nRequires=api.service\n[Service]\nExecStart=/bin/true",
        "api.service": "[Unit]\nWants=model.service\n[Service]\nExecStart=/bin/true",
        "model.timer": "[Timer]\nOnActiveSec=1d",
        "model.path": "[Path]\nPathExists=/root/go",
    }
    for name, text in units.items():
        container.write(f"/etc/systemd/system/{name}", f"{text}\n")
    service(container, "model", f"{container.python} {TRAIN}")
    container.run("systemctl start proxy.socket model.timer model.path")
    holding(node, 0)

    notes = notes_of(module("pct_gpu_reset").passed())

    for trigger in ("proxy.socket", "model.timer", "model.path"):
        assert f"systemctl stop {trigger}." in notes and is_active(container, trigger)


def queue(container, first, then):
    container.write(
        "/root/queue.py", f"import os, time\nos.system('exec {first}')\nos.system('{then}')\ntime.sleep(600)\n"
    )
    start(container, f"{container.python} /root/queue.py")


def test_what_a_spared_parent_starts_next_fails_the_reset_if_it_takes_a_gpu(module, node):
    run = f"{node[200].python} {TRAIN}"
    queue(node[200], run, f"sleep 1; {run} --load-seconds 1 --tag next")
    queue(node[201], run, f"{run} --load-seconds 1 --tag next")

    done = module("pct_gpu_reset", containers=[200, 201], spare=["queue.py"]).failed("respawned")

    assert [each["vmid"] for each in done.failures if "--tag next" in each["seen"]] == [200, 201]
    assert node.used_mib() == [1024, 0, 1024, 0]


@pytest.mark.parametrize(("then", "named"), [("sleep 1", False), ("sleep 600", True)])
def test_what_it_starts_next_without_a_gpu_is_left_alone(module, node, then, named):
    queue(node[200], f"{node[200].python} {TRAIN}", then)

    done = module("pct_gpu_reset", spare=["queue.py"]).passed()

    assert ("took no GPU in 15 s" in notes_of(done)) == named == bool(node[200].find(then))


def test_the_empty_kernel_that_jupyter_starts_in_place_of_a_stopped_one_is_no_job(module, node):
    container = node[200]
    start(container, f"{WORKLOADS}/jupyter-lab --kernels gpu")
    (stopped,) = container.find("ipykernel_launcher")
    # This holds the verdict back until Jupyter has replaced its kernel.
    start(container, f"{container.python} {TRAIN} --gpus none --checkpoint /tmp/saved --checkpoint-seconds 5")

    module("pct_gpu_reset", match=["/tmp/saved"]).passed()

    assert not stopped.alive() and container.find("ipykernel_launcher")


def test_a_host_in_our_own_unit_goes_with_the_job(module, node):
    """As the raylet does that ray.init() starts."""
    container = node[200]
    container.run("cp /usr/bin/flock /root/raylet")  # none of the coreutils: the Rust ones work only under their names
    raylet = f"/root/raylet /root/lock {saving(container, 'saved')}"
    driver = f"{container.python} {PARENT} --also 'tmux new-session -d' {raylet}"
    service(container, "gpuops-job-train", driver)
    all_ready(container, 1)

    module("pct_gpu_reset").passed()

    assert files_in_tmp(container) == {"saved"} and not container.find("raylet") and not container.find("tmux")


def test_a_service_stays_stopped_between_two_runs_and_over_a_reboot(module, node):
    container = node[200]
    module("pct_job", command=[container.python, TRAIN], service=True, state="started", job_settle=0).passed()
    container.write("/etc/systemd/system/gpuops-job-train.service.d/slow.conf", "[Service]\nRestartSec=600\n")
    container.run(f"systemctl daemon-reload; kill -9 {container.find(TRAIN)[0].pid}")
    wait_for(lambda: "auto-restart" in container.run("systemctl show -p SubState gpuops-job-train").stdout)

    assert module("pct_gpu_reset").passed().container()["units"] == ["gpuops-job-train.service"]

    assert not is_active(container, "gpuops-job-train")
    container.reboot()
    assert not is_active(container, "gpuops-job-train")


def test_a_spared_launcher_that_ends_and_is_started_again_by_supervisord_fails_the_reset(module, node):
    container, rank = node[200], f"'python3 {TRAIN}'"
    program = f"[program:job]\ncommand=perl {WORKLOADS}/ranks.pl {rank} {rank}\nautorestart=true\nstartsecs=0\n"
    container.write("/etc/supervisor/conf.d/job.conf", program)
    container.run("systemctl start supervisor")
    wait_for(lambda: node.used_mib()[0] == 2048, what="both ranks")

    assert "supervisorctl stop" in module("pct_gpu_reset").failed("respawned").failures[0]["advice"]
