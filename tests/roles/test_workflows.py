"""What the playbooks ask of the nodes, and in which order."""

import json
import shlex

import pytest
from ansible.parsing.vault import VaultLib, VaultSecret
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.settings import settings_from

pytestmark = pytest.mark.core

WAS_RUNNING = {"reset": {"has_way_back": True}}
BAD_START = {"fails": "job_exited", "rollback_to": 1}


def entry(played, node, at):
    return settings_from(played.requests(node)[at]["targets"][0]["settings"])


def container(played, playbook, at):
    return played.report(playbook)["nodes"][at]["containers"][0]


def request(played, node, at):
    return played.requests(node)[at]["targets"][0]["request"]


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
    typed = {"gpu_reset_protect": ["serve.py"], "gpu_job_env": {"HUB": "Zq81mmT0pLxv44"}}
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
    assert request(played, "a", 1)["purpose"] == "restart"


def test_status_and_reset_need_no_vault_password_and_a_redeploy_says_that_it_does(play, tmp_path):
    vaulted = VaultLib([("default", VaultSecret(b"password"))]).encrypt("Zq81mmT0pLxv44").decode()
    env = f"{{HUB: !vault {json.dumps(vaulted)}}}"
    (tmp_path / "host_vars").mkdir()
    (tmp_path / "host_vars/a.yml").write_text(f"gpu_job_env: {env}\n")
    (tmp_path / "host_vars/b.yml").write_text(f"gpu_containers: [{{vmid: 200, gpu_job_env: {env}, grace: 7}}]\n")

    played = play("".join(f"- import_playbook: gpuops.proxmox.{name}\n" for name in ("status", "reset", "redeploy")))

    assert played.failed().calls("a") == played.calls("b") == "read reset" and entry(played, "b", 1).reset.grace == 7
    assert played.outcomes("redeploy") == {"a": "bad_input", "b": "bad_input"}


def test_a_setting_that_is_typed_in_vain_is_refused_and_one_from_the_inventory_is_not(play):
    play("status.yml", hosts="a", gpu_job_user="nobody").passed()

    played = play("status.yml", "-e", "gpu_job_user=nobody", hosts="a").failed()

    assert "status.yml would ignore gpu_job_user" in played.output
    assert not played.requests("a")


def test_scope_job_passes_without_saying_clean(play):
    script = {"a": {"reset": {"clean": False, "only_job": "train"}}}

    played = play("reset.yml", hosts="a", script=script, gpu_reset_scope="job").passed()

    assert container(played, "reset", 0)["verdict"] == "job stopped"


def gpu(used_mib):
    return {"gpus": [{"index": 3, "uuid": "GPU-3", "before_mib": None, "used_mib": used_mib}]}


@pytest.mark.parametrize(("playbook", "call"), [("reset", "reset"), ("redeploy", "replace"), ("verify", "read")])
def test_the_assert_judges_the_numbers_whatever_the_module_concluded(play, playbook, call):
    answers = {"a": gpu(9000), "b": {"gpus": []}, "c": gpu(None), "d": {"clean": False}, "e": gpu(5), "f": gpu(6)}
    hosts = {**dict.fromkeys(answers), "e": {"gpu_verify_max_used_mib": 5}, "f": {"gpu_verify_max_used_mib": 5}}

    played = play(f"{playbook}.yml", hosts=hosts, script={node: {call: answers[node]} for node in answers}).failed()

    assert played.red("Assert that every GPU was read") == played.failed_hosts == list("abcdf")
    assert played.outcomes(playbook) == {**dict.fromkeys("abcdf", "step_failed"), "e": "ok"}
    assert "GPU 3 of container 200 shows 9000 MiB" in played.report(playbook)["nodes"][0]["failures"][0]["seen"]


def test_the_assert_runs_after_a_failed_reset_too(play):
    script = {"a": {"reset": {"fails": "unkillable", "clean": False, **gpu(9000)}}}

    played = play("reset.yml", hosts="a", script=script).failed()

    assert played.red("Assert that every GPU was read") == ["a"] and "shows 9000 MiB" in played.output
    assert played.outcomes("reset") == {"a": "unkillable"}


def test_list_tasks_shows_what_each_playbook_does(play):
    reset, status, redeploy = (play(f"{name}.yml", "--list-tasks").output for name in ("reset", "status", "redeploy"))

    assert "Stop the jobs through pct exec" in reset and "Assert that every GPU was read" in reset
    assert "scp and pct push" in redeploy and "Stop the old run" in redeploy
    assert "Read the GPUs and the jobs" in status and "Stop" not in status


def test_rolling_goes_on_after_a_batch_that_has_failed_as_a_whole(play):
    script = {name: {"reset": {"fails": "unkillable"}} for name in "ac"}

    played = play("reset.yml", hosts="abcd", script=script, gpu_fleet_mode="rolling", gpu_fleet_max_failures=1).failed()

    assert played.outcomes("reset") == {"a": "unkillable", "b": "ok", "c": "unkillable", "d": "halted"}
    assert played.failed_hosts == list("acd") and played.output.count("reset FAILED") == 1


@pytest.mark.parametrize("typed", ["keep=serve_llm.py", "db_pw=hunter2"])
def test_a_command_that_cannot_be_repeated_whole_is_not_printed(play, typed):
    held = {"code": "memory_held", "seen": "by PID 5", "advice": "Run reset.yml.", "steps": [["reset", []]]}
    given = {"hosts": "a", "script": {"a": {"read": {"clean": False, "findings": [held]}}}}

    assert "ansible-playbook" in play("verify.yml", **given).failed().output
    played = play("verify.yml", "-e", typed, gpu_reset_protect=["{{ keep | default('x') }}"], **given).failed()

    assert "ansible-playbook" not in played.output and typed not in json.dumps(played.report("verify"))


def test_a_users_text_never_becomes_a_command(play):
    script = {"a": {"reset": {"notes": ["The hold said: do not run remove.yml"]}}}

    assert "ansible-playbook" not in play("reset.yml", hosts="a", script=script).passed().output


def test_no_registered_result_and_no_verbose_output_holds_a_secret(play):
    own = """
    - hosts: all
      roles: [{role: gpuops.proxmox.gpu_redeploy, gpu_job_env: {HUB: Zq81mmT0pLxv44}}]
      tasks: [{debug: {var: "hostvars[inventory_hostname]"}}]
    """
    played = play(own, "-vvv", hosts="a")

    assert played.status == 0 and entry(played, "a", 1).job.env == {"HUB": "Zq81mmT0pLxv44"}
    assert "__gpu_settings" in played.output and "Zq81" not in played.output


def test_a_value_that_lost_words_on_the_command_line_is_refused(play):
    played = play("exec.yml", "-e", "other=two words gpu_exec_command=rm -r old", hosts="a").failed()

    assert "-e gives gpu_exec_command only its first word" in played.output and played.calls("a") == ""


def test_watch_takes_how_to_resume_from_the_variables_and_what_to_run_from_the_record(play):
    variables = {"gpu_job_start_timeout": 900, "gpu_job_resume_args": "--resume", "gpu_job_command": "other"}

    played = play("watch.yml", hosts="a", **variables).failed()

    assert played.calls("a") == "watch" and [each["code"] for each in played.report("watch")["failures"]] == ["no_job"]
    given = entry(played, "a", 0)
    assert (given.job.start_timeout, given.job.resume_args, given.job.command) == (900, "--resume", None)
