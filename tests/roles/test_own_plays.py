"""The roles under what Ansible users do with roles: tags, `when`, `serial`, `rescue`, handlers and strategies."""

import json
from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.core

HELD = {
    "clean": False,
    "gpus": [{"index": 0, "uuid": "GPU-0", "before_mib": None, "used_mib": 900}],
    "findings": [{"code": "memory_held", "seen": "by PID 5", "advice": "Stop it."}],
}


def test_tags_leave_out_a_role_or_an_imported_playbook_and_nothing_stale_passes(play):
    played = play(
        """
        - hosts: all
          roles:
            - {role: gpuops.proxmox.gpu_reset, tags: [reset]}
          tasks:
            - {import_role: {name: gpuops.proxmox.gpu_verify}, tags: [other]}
            - {import_role: {name: gpuops.proxmox.gpu_verify}, tags: [second]}
            - {import_role: {name: gpuops.proxmox.gpu_verify}, tags: [other], when: false}
            - {debug: {msg: "SHOWN {{ inventory_hostname }} {{ gpu_result.ok is defined | to_json }}"}, tags: [other]}
        - {import_playbook: gpuops.proxmox.reset, tags: [reset]}
        """,
        "--tags=other",
        hosts="a",
    ).passed()

    assert played.calls("a") == "read" and played.shown("a") == [False]
    assert played.output.count("verify passed") == 1 and "reset passed" not in played.output


def test_a_host_that_when_leaves_out_takes_no_part(play):
    played = play(
        """
        - hosts: all
          tasks:
            - {import_role: {name: gpuops.proxmox.gpu_reset}, when: "inventory_hostname != 'a'"}
            - {import_role: {name: gpuops.proxmox.gpu_verify}}
            - {include_role: {name: gpuops.proxmox.gpu_verify}, when: "inventory_hostname != 'c'"}
        """,
        hosts="abc",
    ).passed()

    assert [played.calls(node) for node in "abc"] == ["read read", "reset read read", "reset read"]
    assert played.outcomes("reset") == {"b": "ok", "c": "ok"} and played.outcomes("verify") == {"a": "ok", "b": "ok"}
    assert "FAILED" not in played.output and played.output.count("reset passed") == 1


def test_together_keeps_its_barrier_without_the_first_host(play):
    played = play(
        """
        - hosts: all
          roles: [{role: gpuops.proxmox.gpu_reset, when: "inventory_hostname != 'a'"}]
        """,
        hosts={"a": {"gpu_fleet_mode": "all"}, "b": None, "c": None},
        script={"b": {"look": {"fails": "foreign_holder"}}},
        gpu_fleet_mode="together",
    ).failed()

    assert [played.calls(node) for node in "abc"] == ["", "look", "look"]
    assert played.outcomes("reset") == {"b": "foreign_holder", "c": "halted"} and played.failed_hosts == ["b", "c"]
    assert not played.report("reset")["nodes"][1]["containers"][0]["changed"]


def test_a_host_that_failed_earlier_in_the_play_halts_those_that_go_together(play):
    played = play(
        """
        - hosts: all
          pre_tasks: [{fail: {}, when: "inventory_hostname == 'a'"}]
          roles: [gpuops.proxmox.gpu_reset]
        """,
        gpu_fleet_mode="together",
    ).failed()

    assert played.outcomes("reset") == {"b": "halted"} and played.calls("b") == "look"
    assert "a failed, and the nodes go together" in played.output


def test_a_playbook_never_passes_unread(play):
    played = play("verify.yml", "--skip-tags=always", script={"b": {"read": HELD}}).failed()

    assert played.outcomes("verify") == {"a": "ok", "b": "memory_held"} and played.failed_hosts == ["b"]
    assert played.red("Assert that every GPU was read") == ["b"]
    left_out = play("verify.yml", "--tags=other")
    assert left_out.status != 0 and "left out all of verify" in left_out.output


def test_the_step_that_fails_is_red_and_gpu_result_says_why(play):
    played = play(
        """
        - hosts: all
          tasks:
            - block: [{import_role: {name: gpuops.proxmox.gpu_reset}, notify: Tell}]
              rescue:
                - debug: {msg: "SHOWN {{ inventory_hostname }} {{ ansible_failed_result.failures | to_json }}"}
            - debug: {msg: "SHOWN {{ inventory_hostname }} {{ gpu_result | to_json }}"}
          handlers:
            - {name: Tell, debug: {msg: "SHOWN {{ inventory_hostname }} 1"}}
        """,
        hosts="abcde",
        script={
            "b": {"reset": {"fails": "unkillable"}},
            "c": {"reset": "unreachable"},
            "d": {"reset": {"crash": "Segmentation fault in Zq81mmT0pLxv44"}},
            "e": {"reset": "hangs"},
        },
        gpu_job_env={"HUB": "Zq81mmT0pLxv44"},
    )

    assert played.status == 0 and played.red("Stop the jobs") == list("bcde"), played.output
    result, handled = played.shown("a")
    assert (result["ok"], result["changed"], result["failures"], handled) == (True, True, [], 1)
    assert [(each["verdict"], each["gpus"][0]["used_mib"]) for each in result["containers"]] == [("clean", 0)]
    for node, code in {"b": "unkillable", "c": "unreachable", "d": "step_failed", "e": "timeout"}.items():
        failures, result = played.shown(node)
        assert not result["ok"] and result["failures"] == failures and [each["code"] for each in failures] == [code]
    assert "Segmentation fault in ***" in played.output and "Zq81" not in played.output


def test_a_role_rolls_through_the_plays_own_batches(play):
    played = play(
        """
        - hosts: all
          serial: 2
          tasks: [{include_role: {name: gpuops.proxmox.gpu_reset}}]
        """,
        hosts="abc",
        script={"b": {"reset": {"fails": "unkillable"}}},
        gpu_fleet_mode="rolling",
        gpu_fleet_batch=2,
    ).failed()

    assert played.outcomes("reset") == {"a": "ok", "b": "unkillable", "c": "halted"} and played.calls("c") == ""


def test_the_strategy_free_works_except_for_nodes_that_go_together(play):
    own = """
    - hosts: all
      strategy: free
      pre_tasks: [{command: sleep 2, when: "inventory_hostname == 'a'"}]
      roles: [gpuops.proxmox.gpu_redeploy]
    """
    played = play(own, hosts="abc", script={"b": {"replace": {"fails": "job_exited"}}}).failed()
    assert played.outcomes("redeploy") == {"a": "ok", "b": "job_exited", "c": "ok"} and played.failed_hosts == ["b"]

    played = play(own, gpu_fleet_mode="together").failed()
    assert played.outcomes("redeploy") == {"a": "halted", "b": "halted"} and played.calls("a") == ""


def test_with_the_json_callback_standard_output_is_json(play):
    played = play("reset.yml", env={"ANSIBLE_STDOUT_CALLBACK": "ansible.posix.json"}, errors_apart=True)

    assert played.status == 0 and json.loads(played.output)["stats"]["a"]["failures"] == 0


def test_no_log_hides_the_report(play):
    own = "- {hosts: all, roles: [{role: gpuops.proxmox.gpu_reset, no_log: true}]}"

    played = play(own, script={"a": {"reset": {"notes": ["a private remark"]}}}).passed()

    assert "a private remark" not in played.output and "reset passed" not in played.output


@pytest.mark.parametrize(
    ("hook", "tasks"),
    [("on_failure", "- set_fact: {seen: true}"), ("before_stop", "- {fail: {}, register: seen}")],
)
def test_a_node_that_has_failed_stays_failed_when_a_when_turns_false(play, tmp_path, hook, tasks):
    (tmp_path / "hook.yml").write_text(tasks)
    own = "- {hosts: all, roles: [{role: gpuops.proxmox.gpu_reset, when: seen is not defined}]}"

    played = play(own, hosts="a", script={"a": {"reset": {"fails": "unkillable"}}}, **{f"gpu_hook_{hook}": "hook.yml"})

    assert played.failed().failed_hosts == ["a"]


def test_an_unrelated_variable_has_a_way_out_and_a_near_miss_is_refused(play):
    hosts = {
        "a": {"gpu_job_id": 17},
        "b": {"gpu_job_id": 17, "gpu_unrelated_variables": ["gpu_job_id"]},
        "c": {"gpu_watch_foo": 1, "gpu_logs_dir": "/logs"},
        "d": {"gpu_hook_before_stp": "drain.yml"},
    }

    played = play("reset.yml", hosts=hosts).failed()

    assert played.outcomes("reset") == {"a": "bad_input", "b": "ok", "c": "ok", "d": "bad_input"}
    assert played.calls("a") == ""
    assert "list it in gpu_unrelated_variables" in played.output
    assert "Did you mean gpu_hook_before_stop?" in played.output


def test_each_roles_readme_example_works(play):
    streaming = ("gpu_wait", "gpu_fetch")  # these need a real node, and have their test in the lab
    readmes = sorted(
        path for path in Path(__file__).parents[2].glob("roles/*/README.md") if path.parent.name not in streaming
    )
    examples = [yaml.safe_load(path.read_text().split("```yaml")[1].split("```")[0])[0] for path in readmes]

    played = play(yaml.safe_dump([{**example, "hosts": "all"} for example in examples]), hosts="a").passed()

    assert played.output.count(" passed. Nodes: ") == len(readmes) == 7


def test_a_host_that_has_ended_its_play_is_in_no_later_report(play):
    played = play(
        """
        - hosts: all
          tasks:
            - import_role: {name: gpuops.proxmox.gpu_verify}
            - {meta: end_host, when: inventory_hostname != 'b'}
            - import_role: {name: gpuops.proxmox.gpu_verify}
            - import_role: {name: gpuops.proxmox.gpu_reset}
        """,
        hosts="abc",
    ).passed()

    assert played.outcomes("verify") == {"b": "ok"}
    assert played.outcomes("reset") == {"b": "ok"}
