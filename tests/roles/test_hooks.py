"""Drain, redeploy and notify, through the role gpu_redeploy and through the playbooks."""

import json

import pytest

pytestmark = pytest.mark.core

HOOK = """
- name: Log the hook among the node's calls
  debug:
    msg: "SHOWN {{ inventory_hostname }} {{ [HOOK, gpu_result.failures | map(attribute='code') | list,
      lookup('file', lookup('env', 'SCRIPTED_NODE') ~ '/' ~ inventory_hostname ~ '.calls').splitlines() | length]
      | to_json }}"
- {name: Drain, fail: {msg: still serving}, when: "broken | default('') == HOOK"}
"""


@pytest.fixture
def hooks(tmp_path):
    """Each hook shows its name, the failures so far, and how many calls its node has had."""
    names = ("before_stop", "after_start", "on_failure")
    for name in names:
        (tmp_path / f"{name}.yml").write_text(HOOK.replace("HOOK", repr(name)))
    return {f"gpu_hook_{name}": f"{name}.yml" for name in names}


@pytest.mark.parametrize(
    "playbook", ["redeploy.yml", "- {hosts: all, roles: [gpuops.proxmox.gpu_redeploy]}"], ids=["playbook", "role"]
)
def test_hooks_run_around_the_stop_and_the_start(play, hooks, playbook):
    unchanged = {"needs_switch": False, "needs_restart": False, "changed": False}
    played = play(
        playbook,
        hosts={
            "a": None,
            "b": {"broken": "before_stop"},
            "c": None,
            "d": None,
            "e": {"gpu_hook_after_start": "absent.yml", "gpu_hook_on_failure": None},
        },
        script={"c": {"replace": {"fails": "job_exited"}}, "d": {"stage": unchanged, "replace": {"changed": False}}},
        **hooks,
    ).failed()

    assert played.outcomes("redeploy") == {
        "a": "ok",
        "b": "hook_failed",
        "c": "job_exited",
        "d": "ok",
        "e": "bad_input",
    }
    assert played.calls("a") == "stage replace"
    assert played.shown("a") == [["before_stop", [], 1], ["after_start", [], 2]]
    assert played.calls("b") == "stage" and played.shown("b")[1:] == [["on_failure", ["hook_failed"], 1]]
    assert played.shown("c")[1:] == [["on_failure", ["job_exited"], 2]]
    assert played.shown("d") == [] and played.calls("e") == ""
    assert "gpu_hook_before_stop: Drain: still serving" in played.output and played.failed_hosts == ["b", "c", "e"]


def test_a_failing_before_stop_on_one_node_stops_none_that_go_with_it(play, hooks):
    drains = {"gpu_hook_before_stop": hooks["gpu_hook_before_stop"], "broken": "before_stop"}

    played = play("reset.yml", hosts={"a": None, "b": drains}, gpu_fleet_mode="together").failed()

    assert played.outcomes("reset") == {"a": "halted", "b": "hook_failed"}
    assert played.calls("a") == played.calls("b") == "look"


def test_a_hook_that_uses_a_role_fails_without_losing_the_run(play, tmp_path):
    (tmp_path / "nested.yml").write_text("- import_role: {name: gpuops.proxmox.gpu_verify}\n")

    played = play("reset.yml", hosts="a", gpu_hook_before_stop="nested.yml").failed()

    assert played.outcomes("reset") == {"a": "hook_failed"} and played.calls("a") == "look"
    assert "It can use the modules" in played.output


def test_a_play_that_ignores_errors_still_stops_nothing_after_a_failed_drain(play, hooks):
    played = play(
        """
        - hosts: all
          any_errors_fatal: true
          tasks:
            - {import_role: {name: gpuops.proxmox.gpu_redeploy}, ignore_errors: true}
            - debug: {msg: "SHOWN {{ inventory_hostname }} {{ gpu_result.ok | to_json }}"}
        """,
        hosts={"a": {"broken": "before_stop"}, "b": None},
        **hooks,
    )

    assert played.calls("a") == "stage" and played.calls("b") == "stage replace", played.output
    assert (played.status, played.shown("a")[-1], played.shown("b")[-1]) == (0, False, True)


def test_text_from_a_container_reaches_a_hook_as_text(play, tmp_path):
    (tmp_path / "tell.yml").write_text('- debug: {msg: "SHOWN a {{ gpu_result.containers[0].notes | to_json }}"}')
    script = {"a": {"reset": {"fails": "unkillable", "notes": ["{{ 7*7 }}"]}}}

    played = play("reset.yml", hosts="a", script=script, gpu_hook_on_failure="tell.yml").failed()

    assert played.shown("a") == [["{{ 7*7 }}"]]


UNREACHABLE = {"ansible_connection": "ssh", "ansible_host": "127.0.0.1", "ansible_port": 1}


def test_a_last_hook_that_cannot_reach_the_node_costs_no_report(play, tmp_path):
    (tmp_path / "tell.yml").write_text("- ping:\n- debug: {msg: SHOWN a 1}\n")
    play("reset.yml", hosts="a").passed()

    script = {"a": {"reset": "unreachable"}}
    played = play("reset.yml", hosts={"a": UNREACHABLE}, script=script, gpu_hook_on_failure="tell.yml").failed()

    assert played.outcomes("reset") == {"a": "unreachable"}
    assert played.shown("a") == [1]


@pytest.mark.parametrize("hosts", ["a", "ab"])
@pytest.mark.parametrize(("hook", "calls"), [("before_stop", "stage"), ("after_start", "stage replace")])
def test_a_hook_that_cannot_reach_a_host_fails_its_node_in_the_report(play, tmp_path, hosts, hook, calls):
    (tmp_path / "drain.yml").write_text(json.dumps([{"ping": None, "delegate_to": "balancer"}]))
    listed = {**dict.fromkeys(hosts), "a": {f"gpu_hook_{hook}": "drain.yml"}, "balancer": UNREACHABLE}

    played = play("redeploy.yml", "-l", ",".join(hosts), hosts=listed)

    assert played.status == 4, played.output
    assert played.outcomes("redeploy") == {**dict.fromkeys(hosts, "ok"), "a": "hook_failed"}
    assert played.calls("a") == calls


@pytest.mark.parametrize("tasks", ["debug: {}", "- debug: {"])
def test_a_hook_that_cannot_be_loaded_is_refused_before_anything_is_done(play, tmp_path, tasks):
    (tmp_path / "broken.yml").write_text(tasks)

    played = play("redeploy.yml", hosts="a", gpu_hook_after_start="broken.yml").failed()

    assert played.outcomes("redeploy") == {"a": "bad_input"}
    assert played.calls("a") == ""
