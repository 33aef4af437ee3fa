"""Green means measured: every reading that cannot prove the GPUs free fails, with its own code."""

import pytest

from lab import ContainerSpec, Lab, NodeSpec, wait_for
from tests.lab.harness import TRAIN, WORKLOADS, Ansible, alive, start, train

MISMATCH = {"stdout": "Failed to initialize NVML: Driver/library version mismatch\n", "rc": 18}
NOT_LOADED = {"stdout": "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.\n", "rc": 9}
BAD_READINGS = [
    ("empty_output", {"stdout": "", "rc": 0}),
    ("empty_output", {"signal": 9}),
    ("smi_missing", {"binary": "missing"}),
    ("driver_mismatch", MISMATCH),
    ("driver_not_loaded", NOT_LOADED),
    ("no_devices", {"stdout": "No devices were found\n", "rc": 6}),
    ("device_access_lost", {"stdout": "Failed to initialize NVML: Unknown Error\n", "rc": 255}),
    ("smi_failed", {"stdout": "Something new\n", "rc": 77}),
    ("unreadable_output", {"values": {1: {"memory.used": "lots"}}}),
    ("gpu_missing", {"lost": [2]}),
    ("gpu_missing", {"missing": [3]}),
    ("memory_unverifiable", {"values": {1: {"memory.used": "[N/A]"}}}),
    ("memory_unverifiable", {"values": {1: {"memory.used": "[Not Supported]"}}}),
    ("memory_unverifiable", {"values": {1: {"memory.used": "[Insufficient Permissions]"}}}),
    ("gpu_unhealthy", {"values": {1: {"pstate": "[GPU requires reset]"}}}),
    ("gpu_unhealthy", {"values": {1: {"gpu_recovery_action": "Drain and Reset"}}}),
    ("output_too_large", {"flood": 50_000_000}),
]


def test_bad_readings_fail_before_any_signal_and_force_never_makes_them_pass():
    specs = [ContainerSpec(300 + at, unprivileged=bool(at % 2)) for at in range(len(BAD_READINGS))]
    with Lab([NodeSpec("pve1", gpus=4, containers=specs)], pct_delay=0) as lab:
        node, ansible = lab["pve1"], Ansible(lab)
        jobs = [train(node[spec.vmid]) for spec in specs]
        for spec, (_code, fault) in zip(specs, BAD_READINGS):
            node.fault(spec.vmid, **fault)

        def first_codes(play):
            return [next(each["code"] for each in play.failures if each["vmid"] == spec.vmid) for spec in specs]

        expected = [code for code, _fault in BAD_READINGS]
        refused = ansible("reset.yml").failed()
        assert first_codes(refused) == expected and all(alive(*jobs))
        seen = {each["vmid"]: each["seen"] for each in refused.failures}
        assert "container's side is broken" in seen[306] and node.uuids[3] in seen[310]

        assert first_codes(ansible("reset.yml", gpu_reset_force=True).failed()) == expected
        assert not any(alive(*jobs))
        assert first_codes(ansible("verify.yml").failed()) == expected


def test_one_broken_container_keeps_the_whole_node_untouched(ansible, node, both):
    jobs = [train(container) for container in both]
    node.fault(201, **MISMATCH)
    node.fault("node", **MISMATCH)

    play = ansible("reset.yml", gpu_reset_force="false").failed("driver_mismatch")

    assert all(alive(*jobs)) and "node's side is broken too" in play.failures[0]["seen"]
    assert play.container(200)["verdict"] == "not done"


def test_a_reading_that_goes_silent_after_the_kill_fails(ansible, node):
    train(node[200])
    node.fault(200, stdout="", rc=0, after=1)

    ansible("reset.yml").failed("empty_output")


def test_odd_but_sound_set_ups_pass(ansible, node, both):
    jobs = [train(container, "--workers 1") for container in both]
    node.fault(200, binary="local")
    node.fault(201, rejected=["gpu_recovery_action", "remapped_rows.pending", "remapped_rows.failure"])
    node.fault("node", binary="missing")

    play = ansible("reset.yml").passed()

    assert not any(alive(*jobs)) and "Not seen:" in play.output
    assert play.container(201)["stopped"][0]["memory_mib"] == 1024


def test_idle_memory_fails_until_it_is_allowed_and_the_limit_excuses_no_job(ansible, node):
    node.fault("all", idle_mib=2)

    assert "gpu_verify_max_used_mib" in ansible("reset.yml").failed("memory_unowned").output

    small = train(node[201], "--gpus none --touch")
    play = ansible("verify.yml", gpu_verify_max_used_mib="4096").failed("memory_held")
    assert play.container(200)["verdict"] == "clean" and f"PID {small.pid} " in play.failures[0]["seen"]
    assert small.alive()


def test_holders_on_the_node_and_next_door_are_named_and_left_alone(ansible, node):
    own = train(node[200], "--gpus 1")
    next_door = train(node[202], "--orphan") and node[202].find(TRAIN)[-1]
    on_the_node = start(node, f"{node.python} {TRAIN} --gpus 3")

    play = ansible("reset.yml").failed("foreign_holder")

    assert not own.alive() and all(alive(next_door, on_the_node))
    assert f"PID {next_door.pid} " in play.failures[0]["seen"] and "in container 202" in play.failures[0]["seen"]
    assert f"PID {on_the_node.node_pid} " in play.failures[1]["seen"] and "on the node" in play.failures[1]["seen"]


def test_a_container_is_judged_on_its_own_gpus_and_on_the_stated_count(ansible, node):
    train(node[201])

    play = ansible("verify.yml", gpu_containers=[200, {"vmid": 202, "gpu_verify_count": 2}]).failed("gpu_missing")

    assert [gpu["uuid"] for gpu in play.container(200)["gpus"]] == node.uuids[:2]
    assert play.container(200)["verdict"] == "clean" and "1 of 2" in play.failures[0]["seen"]


def test_judging_by_holders_alone_is_an_option(ansible, node, both):
    jobs = [train(node[200]), train(node[201], "--tag keep")]
    node.fault("all", values={index: {"memory.used": "[N/A]"} for index in range(4)})

    play = ansible("reset.yml", gpu_verify_holders_only=True, gpu_reset_protect="keep").failed("protected_holder")

    assert alive(*jobs) == [False, True] and play.container(200)["verdict"] == "clean"


def test_verify_with_a_settling_time_fails_on_a_return(ansible, node):
    play = ansible.start("verify.yml", gpu_containers=200, gpu_verify_settle=200)
    wait_for(lambda: len(node.smi_calls(200)) >= 2, 120)
    train(node[200])

    play.failed("respawned")


def test_status_shows_holders_without_failing_or_touching_them(ansible, node):
    job = train(node[200], "--gpus 1", user="trainer")

    play = ansible("status.yml").passed()

    [holder] = play.container(200)["holders"]
    assert (holder["pid"], holder["user"], holder["gpus"], holder["memory_mib"]) == (job.pid, "trainer", [1], 1024)
    assert job.alive() and not play.changed and play.container(201)["verdict"] == "clean"


@pytest.mark.parametrize(
    ("tasks", "stops"),
    [
        ("tasks: [{gpuops.proxmox.pct_gpu_reset: {containers: [200]}}]", True),
        ("roles: [gpuops.proxmox.gpu_reset]", True),
        ("roles: [gpuops.proxmox.gpu_verify]", False),
    ],
    ids=["module", "gpu_reset", "gpu_verify"],
)
def test_module_and_roles_fail_on_their_own(ansible, node, tmp_path, tasks, stops):
    own, next_door = train(node[200]), train(node[202])
    (tmp_path / "own.yml").write_text(f"- hosts: all\n  gather_facts: false\n  {tasks}\n")

    play = ansible(tmp_path / "own.yml").failed()

    assert "foreign_holder" in play.output and alive(own, next_door) == [not stops, True]


def test_the_verify_role_reads_afresh_after_a_reset(ansible, node, tmp_path):
    script = f"setsid {node[200].python} {TRAIN} >/tmp/log 2>&1 & until grep ready /tmp/log; do :; done"
    (tmp_path / "own.yml").write_text(f"""
- hosts: all
  gather_facts: false
  tasks:
    - import_role: {{name: gpuops.proxmox.gpu_reset}}
    - command: pct exec 200 -- sh -c '{script}'
    - import_role: {{name: gpuops.proxmox.gpu_verify}}
""")

    play = ansible(tmp_path / "own.yml").failed()

    assert "reset passed" in play.output and "memory_held" in play.output


def test_under_scope_container_a_neighbour_may_keep_the_card(ansible, node):
    own, neighbour = train(node[200], "--gpus 1"), train(node[202])
    shared = {"gpu_containers": [200], "gpu_reset_scope": "container"}

    ansible("verify.yml", **shared).failed("memory_held")
    ansible("reset.yml", **shared).passed()
    ansible("verify.yml", **shared).passed()

    assert alive(own, neighbour) == [False, True]
    strict = ansible("verify.yml", gpu_containers=[200]).failed("foreign_holder")
    assert "gpu_reset_scope=container" in strict.failures[0]["advice"]


def test_a_reset_of_one_container_with_two_gpus_prints_at_most_16_lines(ansible, node):
    ranks = f"{WORKLOADS}/launcher.py --nproc-per-node=2 {TRAIN} --workers 2 --ignore-term"
    start(node[200], f"sh -c 'python3 {ranks}; :'", ready=2)

    play = ansible("reset.yml", gpu_containers=[200], gpu_reset_grace=1).passed()

    assert len(play.output.strip().splitlines()) <= 16, play.output
