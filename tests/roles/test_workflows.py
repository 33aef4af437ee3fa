"""What the playbooks ask of the nodes, and in which order."""

import json
import shlex

import pytest
from ansible.parsing.vault import VaultLib, VaultSecret

pytestmark = pytest.mark.core

WAS_RUNNING = {"stage": {"was_running": {"deployment": 1, "run": "run1"}}}
BAD_START = {"fails": "job_exited", "rollback_to": 1}


def entry(played, node, at):
    return played.requests(node)[at]["containers"][0]


def container(played, playbook, at):
    return played.report(playbook)["nodes"][at]["containers"][0]


def test_rollback_auto_puts_back_what_was_running_and_still_fails(play):
    played = play(
        "redeploy.yml",
        hosts="abcde",
        script={
            "a": WAS_RUNNING,
            "b": {**WAS_RUNNING, "start": [BAD_START, {}, {}]},
            "c": {"start": BAD_START},
            "d": {**WAS_RUNNING, "start": BAD_START, "switch": [{}, {"fails": "superseded"}]},
            "e": {**WAS_RUNNING, "reset": {"fails": "unkillable"}},
        },
        gpu_rollback_auto=True,
    ).failed()

    assert played.calls("a") == played.calls("c") == "stage reset switch start" and played.calls("e") == "stage reset"
    assert played.calls("b") == "stage reset switch start switch reset start start"
    assert played.calls("d") == "stage reset switch start switch"
    assert (entry(played, "b", 4)["deployment"], entry(played, "b", 4)["token"]) == (1, entry(played, "b", 1)["token"])
    assert entry(played, "b", 5)["scope"] == "job" and entry(played, "b", 6)["resumes"] == "run1"
    assert [container(played, "redeploy", at)["rolled_back_to"] for at in range(4)] == [None, 1, None, None]
    assert [bool(container(played, "redeploy", at)["rollback_command"]) for at in range(3)] == [False, False, True]
    assert played.failed_hosts == list("bcde") and "while going back" in played.output
    assert "Next: Deployment 1 is running again in 200. Fix the cause" in played.output


def test_ranks_go_back_together(play):
    played = play(
        "redeploy.yml",
        script={"a": WAS_RUNNING, "b": {**WAS_RUNNING, "start": [{}, BAD_START, {}, {}]}},
        gpu_rollback_auto=True,
        gpu_fleet_mode="together",
    ).failed()

    assert played.outcomes("redeploy") == {"a": "halted", "b": "job_exited"}
    assert [container(played, "redeploy", at)["rolled_back_to"] for at in range(2)] == [1, 1]
    assert entry(played, "b", 3)["rank_env"]["MASTER_PORT"] == "29500"
    assert "The other ranks reach it at 192.0.2.1" in played.output


def test_printed_commands_repeat_how_the_node_was_reached_and_what_was_spared(play, tmp_path):
    (tmp_path / "key").touch()
    options = ["--private-key=key", "--ssh-common-args=-J jump.example", "-u", "ops", "-b"]
    typed = {"gpu_reset_protect": ["serve.py"], "gpu_job_env": {"HUB": "Zq81mmT0pLxv44"}, "gpu_reset_force": True}
    script = {"a": {"start": {"fails": "job_not_ready", "rollback_to": 1}}}
    ssh = {"ansible_connection": "ssh", "ansible_host": "127.0.0.1", "ansible_port": 2222}

    played = play("restart.yml", *options, "-e", json.dumps(typed), hosts="a", script=script, **ssh).failed()

    failed = container(played, "restart", 0)
    assert failed["follow_command"] == (
        f"ssh -t -p 2222 -i {tmp_path}/key -J jump.example ops@127.0.0.1 sudo pct exec 200 -- tail -n 50 -F /log"
    )
    rollback = shlex.split(failed["rollback_command"])
    assert rollback[1].endswith("/rollback.yml") and rollback[2:] == [
        *("-i", f"{tmp_path}/hosts.yml", "--user=ops", f"--private-key={tmp_path}/key", options[1], "-b"),
        *("-e", '{"gpu_reset_protect": ["serve.py"]}', "-l", "a"),
        *("-e", "gpu_only=200 gpu_rollback_to=1 gpu_job_name=train"),
    ]
    assert entry(played, "a", 0)["use_resume_args"] and "gpu_reset_force is ignored by restart.yml" in played.output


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


def test_the_assert_fails_a_reset_that_passed_without_a_clean_reading(play):
    played = play("redeploy.yml", hosts="a", script={"a": {"reset": {"clean": False}}}).failed()

    assert played.red("Assert that the GPUs are free") == ["a"] and played.calls("a") == "stage reset"


def test_a_value_that_lost_words_on_the_command_line_is_refused(play):
    played = play("exec.yml", "-e", "other=two words gpu_exec_command=rm -r old", hosts="a").failed()

    assert "-e gives gpu_exec_command only its first word" in played.output and played.calls("a") == ""


def test_watch_takes_how_to_resume_from_the_variables_and_what_to_run_from_the_record(play):
    variables = {"gpu_job_start_timeout": 900, "gpu_job_resume_args": "--resume", "gpu_job_command": "other"}

    played = play("watch.yml", hosts="a", **variables).failed()

    assert played.calls("a") == "watch" and [each["code"] for each in played.report("watch")["failures"]] == ["no_job"]
    given = entry(played, "a", 0)
    assert (given["start_timeout"], given["resume_args"], given.get("command")) == (900, "--resume", None)
