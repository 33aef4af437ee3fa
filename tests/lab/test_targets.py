"""No silent success: which containers a run works on, and the input that it refuses."""

import pytest

from tests.lab.harness import alive, train


def ini(lab, containers, more=""):
    connection = " ".join(f'{name}="{value}"' for name, value in lab.connection_vars("pve1").items())
    return f"[gpu-nodes]\npve1 {connection} {containers}\n{more}"


def yaml(lab, containers, more=""):
    connection = "".join(f"      {name}: {value}\n" for name, value in lab.connection_vars("pve1").items())
    return f"gpu-nodes:\n  hosts:\n    pve1:\n{connection}      gpu_containers: {containers}\n{more}"


@pytest.mark.parametrize(
    ("name", "write", "arguments", "survivors"),
    [
        ("hosts.yml", lambda lab: yaml(lab, '"200"'), [], [False, True]),
        ("hosts.yml", lambda lab: "\ufeff" + yaml(lab, "[trainer, '201']").replace("\n", "\r\n"), [], [False, False]),
        ("hosts.yml", lambda lab: yaml(lab, "202"), ["-e", "gpu_containers=200,201"], [False, False]),
        ("hosts.ini", lambda lab: ini(lab, "gpu_containers=200,201").replace("\n", "\r\n"), [], [False, False]),
        (
            "hosts.ini",
            lambda lab: "\ufeff" + ini(lab, "gpu_containers=200,201").replace("\n", "\r\n"),
            [],
            [False, False],
        ),
        ("hosts.ini", lambda lab: ini(lab, "", "[gpu-nodes:vars]\ngpu_containers=[201]\n"), [], [True, False]),
        ("hosts.yml", lambda lab: yaml(lab, "[trainer, 201, 999]"), ["-e", "gpu_only=200"], [False, True]),
    ],
    ids=["quoted", "windows", "extra", "ini-host", "ini-host with a byte-order mark", "ini-group", "only"],
)
def test_containers_can_be_given_in_every_usual_way(ansible, lab, both, tmp_path, name, write, arguments, survivors):
    jobs = [train(container) for container in both]
    (tmp_path / name).write_bytes(write(lab).encode())

    play = ansible("reset.yml", "-i", tmp_path / name, "-l", "gpu-nodes", *arguments).passed()

    assert alive(*jobs) == survivors and "WARNING" not in play.output


def test_a_run_without_hosts_fails_and_says_how_to_fix_it(ansible, tmp_path):
    (tmp_path / "empty.yml").write_text("gpu-nodes:\n")

    empty_group = ansible("reset.yml", "-i", tmp_path / "empty.yml", "-l", "gpu-nodes").failed()
    elsewhere = {"ANSIBLE_CONFIG": str(tmp_path / "none.cfg"), "ANSIBLE_INVENTORY": str(tmp_path / "none.yml")}
    wrong_folder = ansible("reset.yml", "-l", "gpu-nodes", cwd=tmp_path, env=elsewhere).failed()

    assert all("Give one with -i" in play.output for play in (empty_group, wrong_folder))


def test_an_empty_or_misspelt_limit_is_refused(ansible, node):
    job = train(node[200])

    ansible("reset.yml", "-l", "").failed("empty_limit")
    ansible("reset.yml", "-l", "gpu-nodes,pve2", env={"ANSIBLE_HOST_PATTERN_MISMATCH": "warning"}).failed("bad_input")

    assert job.alive()


def test_bad_variables_are_refused_before_the_node_is_contacted(ansible, lab, node):
    job = train(node[200])
    cases = {
        "none": ({"gpu_containers": None}, "gpu_containers is not set"),
        "empty": ({"gpu_containers": []}, "gpu_containers is not set"),
        "vmid": ({"gpu_containers": [20]}, "100 or more"),
        "variable": ({"gpu_reset_protcet": ["serve"]}, "Did you mean gpu_reset_protect?"),
        "near": ({"gpu_device": 0}, "Did you mean gpu_devices?"),
        "key": ({"gpu_containers": [{"vmid": 200, "protct": "x"}]}, "Did you mean protect?"),
        "scope": ({"gpu_reset_scope": "pyton"}, "one of gpu, python"),
        "regex": ({"gpu_reset_match": ["train("]}, "not a regular expression"),
        "wide": ({"gpu_reset_match": ["train|"]}, "matches everything"),
        "blank": ({"gpu_reset_match": ""}, "not empty"),
        "only": ({"gpu_only": ""}, "not empty"),
        "unset": ({"gpu_devices": "{{ nowhere }}"}, "nowhere"),
        "grace": ({"gpu_reset_grace": "half a minute"}, "a duration such as 90s"),
    }
    hosts = {name: {"gpu_containers": [200], **lab.connection_vars("pve1"), **case[0]} for name, case in cases.items()}
    lab.write_inventory(lab.folder / "bad.yml", hosts, unreachable=hosts)

    play = ansible("reset.yml").failed("bad_input", "no_containers")

    for name, (_variables, message) in cases.items():
        [fault] = play.node(name)["failures"]
        assert message in f"{fault['seen']} {fault['advice']}"
    assert job.alive() and not node.pct_calls()


def test_a_container_that_cannot_be_worked_on_stops_the_node_before_any_signal(ansible, lab, node):
    job = train(node[200])
    node[201].stop()
    node.write("/etc/pve/nodes/pve7/lxc/300.conf", "hostname: moved\n")
    cases = {
        "container_stopped": {"gpu_containers": [200, 201]},
        "container_missing": {"gpu_containers": [200, 999]},
        "container_elsewhere": {"gpu_containers": [200, "moved"]},
        "bad_input": {"gpu_containers": [200, "trainer"]},
        "unknown_device": {"gpu_containers": [200], "gpu_devices": [0, 5], "gpu_reset_force": True},
        "not_root": {"gpu_containers": [200], "ansible_user": "ops"},
    }
    hosts = {code: {**lab.connection_vars("pve1"), **variables} for code, variables in cases.items()}
    lab.write_inventory(lab.folder / "bad.yml", hosts, unreachable=hosts)

    play = ansible("reset.yml").failed(*cases)

    assert all([each["code"] for each in play.node(code)["failures"]] == [code] for code in cases)
    assert "200 (trainer), 201 (tuner), 202 (neighbour)" in play.node("container_missing")["failures"][0]["seen"]
    assert "pve7" in play.node("container_elsewhere")["failures"][0]["seen"] and job.alive()


def test_gpu_only_skips_other_nodes_and_fails_without_a_match(ansible, lab, both):
    jobs = [train(container) for container in both]
    hosts = {"pve1": {"gpu_containers": [200, 201]}, "pve2": {"gpu_containers": [300]}}
    lab.write_inventory(lab.folder / "two.yml", hosts, unreachable=["pve2"])

    ansible("reset.yml", "-e", "gpu_only=999").failed("no_match")
    ansible("reset.yml", "-l", "pve1", "-e", "gpu_only=nobody").failed("no_match")
    assert all(alive(*jobs))

    play = ansible("reset.yml", "-e", "gpu_only=201").passed()
    assert alive(*jobs) == [True, False] and play.node("pve2")["verdict"] == "skipped"


def test_it_works_through_become_and_a_hostile_environment(ansible, node):
    job = train(node[200])
    node.write("/root/.bashrc", "export BASH_ENV=/dev/null CDPATH=. LANG=xx_XX\n")

    ansible("reset.yml", ansible_user="ops", ansible_become=True).passed()
    ansible("verify.yml").passed()

    assert not job.alive()


def test_a_controller_without_json_query_is_refused_before_the_kill(ansible, node):
    job = train(node[200])

    ansible("reset.yml", env={"ANSIBLE_COLLECTIONS_SCAN_SYS_PATH": "false"}).failed("controller_incomplete")

    assert job.alive()
