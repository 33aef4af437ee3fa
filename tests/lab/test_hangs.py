"""Whatever hangs, the run ends, adds nothing to the pile, and leaves nothing that would kill later."""

import signal

from lab import wait_for
from tests.lab.harness import alive, train


def test_a_hung_nvidia_smi_times_out_once_and_force_still_stops_the_job(ansible, node):
    job = train(node[200])
    node.fault(200, hang=True)

    for _run in range(2):
        ansible("reset.yml", gpu_probe_timeout=3).failed("smi_timeout")
    assert job.alive()

    ansible("reset.yml", gpu_probe_timeout=3, gpu_reset_force=True).failed("smi_timeout")
    assert not job.alive() and len([each for each in node[200].processes() if each.state == "D"]) == 1

    node.clear_faults()
    node.release_stuck()
    ansible("reset.yml").passed()


def test_a_hung_nvidia_smi_on_the_node_does_not_block_the_reset(ansible, node):
    node.fault("node", hang=True)

    for _run in range(2):
        job = train(node[200])
        assert "Not seen:" in ansible("reset.yml", gpu_probe_timeout=3).passed().output
        assert not job.alive()

    assert len([each for each in node.processes() if each.state == "D"]) == 1


def test_a_hung_pct_times_out_once(ansible, node):
    job = train(node[200])
    node.fault(200, pct_hang=True)

    for _run in range(2):
        ansible("reset.yml", gpu_containers=200, gpu_probe_timeout=2).failed("pct_timeout")

    [stuck] = [each for each in node.processes() if each.state == "D"]
    node.release_stuck()
    wait_for(lambda: not stuck.alive())
    assert job.alive()


def test_a_frozen_container_is_named_and_its_job_runs_on_after_the_thaw(ansible, node):
    job = train(node[200], "--checkpoint /tmp/saved --checkpoint-seconds 3600")
    node[200].freeze()

    ansible("reset.yml", gpu_probe_timeout=3).failed("container_frozen")

    node[200].thaw()
    assert "saving" not in job.output()
    play = ansible.start("reset.yml", gpu_probe_timeout=3, gpu_reset_grace=4)
    wait_for(lambda: "saving" in job.output(), 120)
    node[200].freeze()  # between TERM and KILL
    play.failed("container_frozen")
    node[200].thaw()
    wait_for(lambda: not any(each.command == "/bin/sh" for each in node[200].processes()))
    assert job.alive()


def test_an_exhausted_container_gets_the_last_resort_for_a_person(ansible, node, both):
    jobs = [train(container) for container in both]
    node.fault(200, attach="pids")
    node.fault(201, attach="memory")

    play = ansible("reset.yml").failed("container_exhausted")

    assert len(play.failures) == 2 and "pct stop" in play.output and all(alive(*jobs))


def test_a_container_that_restarts_under_a_run_is_not_blamed_on_pve_cluster(module, node):
    call = module.start("pct_gpu_info", settle=120)
    wait_for(lambda: len(node.smi_calls(200)) > 1, 120)
    call.kill(signal.SIGSTOP)
    node[200].stop()
    node[200].start()
    call.kill(signal.SIGCONT)

    [failure] = call.failed("container_restarted").failures
    assert "pve-cluster" not in failure["advice"]


def test_a_shell_that_is_killed_in_the_container_is_not_blamed_on_pve_cluster(module, node):
    call = module.start("pct_gpu_info", settle=120)
    wait_for(lambda: len(node.smi_calls(200)) > 1, 120)

    node[200].kill_workloads()

    [failure] = call.failed("pct_failed").failures
    assert "shell in container 200 has ended" in failure["seen"] and "pve-cluster" not in failure["advice"]
