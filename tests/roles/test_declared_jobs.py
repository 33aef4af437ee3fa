"""What each playbook and role sends to the node when the inventory has gpu_jobs."""

from ansible_collections.gpuops.proxmox.plugins.module_utils._core.settings import settings_from

JOBS = {
    "train": {"gpu_deploy_dest": "/opt/train", "gpu_job_command": "train", "gpu_devices": [0], "gpu_reset_grace": 600},
    "serve": {"gpu_deploy_dest": "/opt/serve", "gpu_job_command": "serve", "gpu_job_env": {"A": "{{ undefined }}"}},
}


def sent(played, node="a"):
    return [settings_from(target["settings"]) for target in played.requests(node)[0]["targets"]]


def test_a_name_gives_its_settings_and_leaves_out_the_nodes_without_that_job(play):
    hosts = {"a": {"gpu_jobs": JOBS}, "b": {"gpu_containers": [{"vmid": 200, "gpu_jobs": {"tune": None}}]}}

    played = play("redeploy.yml", "-e", "gpu_job_name=train gpu_devices=1", hosts=hosts, gpu_job_user="ada").passed()

    (entry,) = sent(played)
    assert (entry.job.command, entry.job.user, entry.devices) == ("train", "ada", ("1",))
    assert entry.spared == ("serve",)
    assert played.outcomes("redeploy") == {"a": "ok", "b": "skipped"}


def test_without_a_name_a_redeploy_takes_the_only_job_or_lists_them(play):
    one_folder = {"x": {}, "y": {}}
    hosts = {
        "a": {"gpu_jobs": {"tune": JOBS["train"]}},
        "b": {"gpu_jobs": JOBS},
        "c": {"gpu_jobs": JOBS, "gpu_job_name": "trian", "gpu_deploy_src": None},
        "d": {"gpu_jobs": one_folder, "gpu_job_name": "x"},
    }

    played = play("redeploy.yml", hosts=hosts).failed()

    assert sent(played)[0].job.name == "tune"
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
    assert (whole.named, whole.devices, whole.reset.grace) == (False, (), 600)
    assert (named.named, named.devices) == (True, ("0",))


def test_among_flat_variables_only_a_name_that_is_asked_for_narrows_a_reset(play):
    declared = play("reset.yml", hosts="a", gpu_job_name="llama").passed()
    assert not sent(declared)[0].named

    asked = play("reset.yml", "-e", "gpu_job_name=llama", hosts="a", gpu_job_name="llama").passed()
    assert (sent(asked)[0].named, sent(asked)[0].job.name) == (True, "llama")
