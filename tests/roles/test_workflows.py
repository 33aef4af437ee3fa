"""What the playbooks ask of the nodes, and in which order."""

import json
import shlex

import pytest
from ansible.parsing.vault import VaultLib, VaultSecret

pytestmark = pytest.mark.core

WAS_RUNNING = {"reset": {"has_way_back": True}}
BAD_START = {"fails": "job_exited", "rollback_to": 1}


def entry(played, node, at):
    return played.requests(node)[at]["containers"][0]


def container(played, playbook, at):
    return played.report(playbook)["nodes"][at]["containers"][0]


def request(played, node, at):
    return played.requests(node)[at]["requests"]["200"]


def test_a_node_that_has_gone_back_by_itself_still_fails(play):
    script = {"b": {"replace": {**BAD_START, "rolled_back_to": 1}}, "c": {"replace": BAD_START}}

    played = play("redeploy.yml", hosts="abc", script=script, gpu_rollback_auto=True).failed()

    assert [played.calls(node) for node in "abc"] == ["stage replace"] * 3
    assert [container(played, "redeploy", at)["rolled_back_to"] for at in range(3)] == [None, 1, None]
    assert [bool(container(played, "redeploy", at)["rollback_command"]) for at in range(3)] == [False, False, True]
    assert played.failed_hosts == list("bc")
    assert "Next: Deployment 1 is running again in 200. Fix the cause" in played.output


def test_a_roles_parameters_may_differ_from_host_to_host(play):
    played = play(
        """
        - hosts: all
          roles:
            - role: gpuops.proxmox.gpu_redeploy
              gpu_rollback_auto: "{{ inventory_hostname == 'b' }}"
        """
    ).passed()

    assert [request(played, node, 1)["goes_back"] for node in "ab"] == [False, True]


def test_ranks_go_back_together(play):
    played = play(
        "redeploy.yml",
        script={"a": WAS_RUNNING, "b": {**WAS_RUNNING, "start": [BAD_START, {}]}},
        gpu_rollback_auto=True,
        gpu_fleet_mode="together",
    ).failed()

    assert played.outcomes("redeploy") == {"a": "halted", "b": "job_exited"}
    assert [container(played, "redeploy", at)["rolled_back_to"] for at in range(2)] == [1, 1]
    assert request(played, "b", 3)["rank_env"]["MASTER_PORT"] == "29500"
    assert "The other ranks reach it at 192.0.2.1" in played.output


def test_printed_commands_repeat_how_the_node_was_reached_and_what_was_spared(play, tmp_path):
    (tmp_path / "key").touch()
    options = ["--private-key=key", "--ssh-common-args=-J jump.example", "-u", "ops", "-b"]
    typed = {"gpu_reset_protect": ["serve.py"], "gpu_job_env": {"HUB": "Zq81mmT0pLxv44"}, "gpu_reset_force": True}
    script = {"a": {"replace": {"fails": "job_not_ready", "rollback_to": 1}}}
    ssh = {"ansible_connection": "ssh", "ansible_host": "127.0.0.1", "ansible_port": 2222}

    played = play("restart.yml", *options, "-e", json.dumps(typed), hosts="a", script=script, **ssh).failed()

    failed = container(played, "restart", 0)
    assert failed["follow_command"] == (
        f"ssh -t -p 2222 -i {tmp_path}/key -J jump.example ops@127.0.0.1 sudo pct exec 200 -- tail -n 50 -F /log"
    )
    rollback = shlex.split(failed["rollback_command"])
    assert rollback[1].endswith("/rollback.yml") and rollback[2:] == [
        *("-i", f"{tmp_path}/hosts.yml", "--user=ops", f"--private-key={tmp_path}/key", options[1], "-b"),
        *("-l", "a", "-e", "gpu_only=200 gpu_rollback_to=1 gpu_job_name=train"),
        *("-e", '{"gpu_reset_protect": ["serve.py"]}'),
    ]
    assert (
        request(played, "a", 1)["purpose"] == "restart" and "gpu_reset_force is ignored by restart.yml" in played.output
    )


def test_status_and_reset_need_no_vault_password_and_a_redeploy_says_that_it_does(play, tmp_path):
    vaulted = VaultLib([("default", VaultSecret(b"password"))]).encrypt("Zq81mmT0pLxv44").decode()
    env = f"{{HUB: !vault {json.dumps(vaulted)}}}"
    (tmp_path / "host_vars").mkdir()
    (tmp_path / "host_vars/a.yml").write_text(f"gpu_job_env: {env}\n")
    (tmp_path / "host_vars/b.yml").write_text(f"gpu_containers: [{{vmid: 200, gpu_job_env: {env}, grace: 7}}]\n")

    played = play("".join(f"- import_playbook: gpuops.proxmox.{name}\n" for name in ("status", "reset", "redeploy")))

    assert played.failed().calls("a") == played.calls("b") == "read reset" and entry(played, "b", 1)["grace"] == 7
    assert played.outcomes("redeploy") == {"a": "bad_input", "b": "bad_input"}


def test_a_setting_that_was_typed_in_vain_gets_a_note_and_one_from_the_inventory_does_not(play):
    played = play(
        "status.yml", "-e", "gpu_job_user=nobody gpu_job_name=other", hosts="a", gpu_job_venv="/venv"
    ).passed()

    assert container(played, "status", 0)["notes"] == ["status.yml ignores gpu_job_user."]


def test_scope_job_passes_without_saying_clean(play):
    script = {"a": {"reset": {"clean": False, "only_job": "train"}}}

    played = play("reset.yml", hosts="a", script=script, gpu_reset_scope="job").passed()

    assert container(played, "reset", 0)["verdict"] == "job stopped"


@pytest.mark.parametrize(("playbook", "call"), [("reset", "reset"), ("redeploy", "replace")])
def test_the_assert_fails_only_the_node_that_passed_without_a_clean_reading(play, playbook, call):
    played = play(f"{playbook}.yml", script={"a": {call: {"clean": False}}}).failed()

    assert played.red("Assert that the GPUs are free") == ["a"]
    assert played.outcomes(playbook) == {"a": "step_failed", "b": "ok"}


def test_a_value_that_lost_words_on_the_command_line_is_refused(play):
    played = play("exec.yml", "-e", "other=two words gpu_exec_command=rm -r old", hosts="a").failed()

    assert "-e gives gpu_exec_command only its first word" in played.output and played.calls("a") == ""


def test_watch_takes_how_to_resume_from_the_variables_and_what_to_run_from_the_record(play):
    variables = {"gpu_job_start_timeout": 900, "gpu_job_resume_args": "--resume", "gpu_job_command": "other"}

    played = play("watch.yml", hosts="a", **variables).failed()

    assert played.calls("a") == "watch" and [each["code"] for each in played.report("watch")["failures"]] == ["no_job"]
    given = entry(played, "a", 0)
    assert (given["start_timeout"], given["resume_args"], given.get("command")) == (900, "--resume", None)
