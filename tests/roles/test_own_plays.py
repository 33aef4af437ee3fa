"""The roles under what Ansible users do with roles: tags, `when`, `serial`, `rescue`, handlers and strategies."""

from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.core

HELD = {"clean": False, "findings": [{"code": "memory_held", "seen": "by PID 5", "advice": "Stop it."}]}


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

    assert played.outcomes("reset") == {"a": "step_failed", "b": "halted"} and played.calls("b") == "look"


def test_a_playbook_never_passes_unread(play):
    played = play("verify.yml", "--skip-tags=always", script={"b": {"read": HELD}}).failed()

    assert played.outcomes("verify") == {"a": "ok", "b": "memory_held"} and played.failed_hosts == ["b"]
    assert played.red("Assert that the GPUs are free") == ["b"]
    assert "left out all of verify" in play("verify.yml", "--tags=other").failed().output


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


def test_a_role_refuses_the_free_strategy_by_name_and_a_playbook_does_without_it(play):
    played = play(
        """
        - import_playbook: gpuops.proxmox.verify
        - {hosts: all, roles: [gpuops.proxmox.gpu_reset]}
        """,
        env={"ANSIBLE_STRATEGY": "free"},
    ).failed()

    assert "verify passed" in played.output and "The strategy free is not supported" in played.output
    assert played.calls("a") == played.calls("b") == "read"


def test_an_unrelated_variable_has_a_way_out_and_new_names_refuse_nothing_old(play):
    hosts = {
        "a": {"gpu_job_id": 17},
        "b": {"gpu_job_id": 17, "gpu_unrelated_variables": ["gpu_job_id"]},
        "c": {"gpu_watch_foo": 1, "gpu_logs_dir": "/logs", "gpu_hook_before_stp": "drain.yml"},
    }

    played = play("reset.yml", hosts=hosts).failed()

    assert played.outcomes("reset") == {"a": "bad_input", "b": "ok", "c": "ok"} and played.calls("a") == ""
    assert "list it in gpu_unrelated_variables" in played.output
    assert "gpu_hook_before_stp is ignored. Did you mean gpu_hook_before_stop?" in played.output


def test_the_released_plugins_work_as_their_examples_show(play):
    played = play(
        """
        - hosts: all
          tasks:
            - {gpuops.proxmox.gpu_begin: {playbook: reset}, register: __gpu_run}
            - {gpuops.proxmox.gpu_fleet: {before: reset}, run_once: true, register: __gpu_fleet}
            - gpuops.proxmox.pct_gpu_reset: {containers: "{{ query('gpuops.proxmox.containers', 'reset') }}"}
            - {gpuops.proxmox.gpu_report: {}, run_once: true, register: __gpu_report}
            - assert:
                that:
                  - __gpu_run.failures == []
                  - __gpu_run.token in __gpu_fleet.tokens
                  - __gpu_report.codes is mapping
        """,
        gpu_reset_grace=7,
    ).passed()

    assert [(entry["vmid"], entry["grace"]) for entry in played.requests("b")[0]["containers"]] == [(200, 7)]


def test_each_roles_readme_example_works(play):
    readmes = sorted(Path(__file__).parents[2].glob("roles/*/README.md"))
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
