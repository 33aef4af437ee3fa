"""What each playbook and role sends to the node when the inventory has gpu_jobs."""

JOBS = {
    "train": {"gpu_deploy_dest": "/opt/train", "gpu_job_command": "train", "gpu_devices": [0], "gpu_reset_grace": 600},
    "serve": {"gpu_deploy_dest": "/opt/serve", "gpu_job_command": "serve", "gpu_job_env": {"A": "{{ undefined }}"}},
}


def sent(played, node="a"):
    return played.requests(node)[0]["containers"]


def test_a_name_gives_its_settings_and_leaves_out_the_nodes_without_that_job(play):
    hosts = {"a": {"gpu_jobs": JOBS}, "b": {"gpu_containers": [{"vmid": 200, "gpu_jobs": {"tune": None}}]}}

    played = play("redeploy.yml", "-e", "gpu_job_name=train gpu_devices=1", hosts=hosts, gpu_job_user="ada").passed()

    (entry,) = sent(played)
    assert (entry["command"], entry["user"], entry["devices"]) == ("train", "ada", "1")
    assert entry["declared_jobs"]["spared"] == ["serve"]
    assert played.outcomes("redeploy") == {"a": "ok", "b": "skipped"}


def test_without_a_name_a_redeploy_takes_the_only_job_or_lists_them(play):
    one_folder = {"x": {}, "y": {}}
    hosts = {
        "a": {"gpu_jobs": {"tune": JOBS["train"]}},
        "b": {"gpu_jobs": JOBS},
        "c": {"gpu_jobs": JOBS, "gpu_job_name": "trian", "gpu_deploy_dest": None},
        "d": {"gpu_jobs": one_folder, "gpu_job_name": "x"},
    }

    played = play("redeploy.yml", hosts=hosts).failed()

    assert sent(played)[0]["job_name"] == "tune"
    assert played.outcomes("redeploy") == {"a": "ok", "b": "bad_input", "c": "no_job", "d": "bad_input"}
    assert "has several jobs: serve, train" in played.output
    assert "the jobs x and y both have gpu_deploy_dest /opt/train" in played.output


def test_the_default_name_of_a_role_names_no_job(play):
    own = """
    - hosts: all
      roles:
        - {role: gpuops.proxmox.gpu_job, when: false}
        - gpuops.proxmox.gpu_reset
    """
    played = play(own, hosts={"a": {}, "b": {"gpu_job_name": "train"}}, gpu_jobs={**JOBS, "serve": {}}).passed()

    (whole,), (named,) = sent(played, "a"), sent(played, "b")
    assert (whole["declared_jobs"]["named"], whole["devices"], whole["grace"]) == (False, [], 600)
    assert (named["declared_jobs"]["named"], named["devices"]) == (True, [0])
