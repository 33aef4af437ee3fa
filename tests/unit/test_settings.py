import json

import pytest
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.deadlines import longest_call
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.failure import GpuOpsError
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.settings import Target, as_json, settings_from
from ansible_collections.gpuops.proxmox.plugins.plugin_utils._settings.options import (
    container_entry,
    container_items,
    parse_settings,
)


def parse_targets(options):
    """The settings as the node gets them."""
    entries = [container_entry(item, options) for item in container_items(options["containers"])]
    return [
        Target(each["vmid"], settings_from(json.loads(json.dumps(as_json(parse_settings(each)))))) for each in entries
    ]


def setting(option, value):
    settings = parse_targets({"containers": 200, option: value})[0].settings
    groups = (settings, settings.reset, settings.verify, settings.deploy, settings.job)
    return next(getattr(group, option) for group in groups if hasattr(group, option))


@pytest.mark.parametrize(
    "given", [[200, 201], ["200", "201"], "200,201", " 200 , 201\r", "[200, 201]", (200, 201), [{"vmid": "200"}, 201]]
)
def test_containers(given):
    assert [target.container for target in parse_targets({"containers": given})] == [200, 201]


@pytest.mark.parametrize(
    "given", [True, 99, "0200", 200.5, "200 201", "200,", "200-203", "*", [{"name": "a"}], [[200]]]
)
def test_containers_are_never_guessed(given):
    with pytest.raises(GpuOpsError, match="bad_input"):
        parse_targets({"containers": given})


@pytest.mark.parametrize(
    ("option", "given", "meant"),
    [
        ("force", "false", False),
        ("force", "True\r", True),
        ("grace", "0", 0),
        ("grace", "90s", 90),
        ("grace", "1.5m\r", 90),
        ("grace", "72h", 259200),
        ("grace", "3d", 259200),
        ("max_used_mib", " 8", 8),
        ("devices", 0, ("0",)),
        ("devices", "0,1", ("0", "1")),
        ("protect", "serve.py", ("serve.py",)),
        ("protect", "[t]rain.{1,3}", ("[t]rain.{1,3}",)),
        ("protect", '["a,b", "c"]', ("a,b", "c")),
        ("command", "[ -f x ] && run", "[ -f x ] && run"),
        ("command", ["python3", "--lr", 0.5, ""], ["python3", "--lr", "0.5", ""]),
        ("dest", "/opt//train/", "/opt/train"),
    ],
)
def test_values_as_people_write_them(option, given, meant):
    assert setting(option, given) == meant


@pytest.mark.parametrize(
    ("option", "given"),
    [
        ("force", "flase"),
        ("grace", -1),
        ("grace", "inf"),
        ("grace", "1h30m"),
        ("grace", "15M"),
        ("grace", "400d"),
        ("timeout", 0),
        ("devices", ""),
        ("devices", "all"),
        ("protect", "serve.py,jupyter"),
        ("match", "[train.py]"),
        ("match", [" "]),
        ("match", "."),
        ("match", ".*"),
        ("match", "(a+)+$"),
        ("dest", "/"),
        ("dest", "//etc/x"),
        ("dest", "/opt/.."),
        ("files", [{"src": "a", "dest": "/a", "mode": 644}]),
    ],
)
def test_values_that_could_mean_something_else_are_refused(option, given):
    with pytest.raises(GpuOpsError, match=r"bad_input: gpu_\w*" + option):
        setting(option, given)


def test_a_bad_environment_is_not_quoted_back():
    with pytest.raises(GpuOpsError) as raised:
        setting("env", "HF_TOKEN=hunter2")
    assert "hunter2" not in str(raised.value)


def test_a_step_has_time_for_a_check_that_only_the_container_has_recorded():
    (target,) = parse_targets({"containers": 200, "check_timeout": 7200})
    assert longest_call("pct_deploy", target.settings) > 7200


@pytest.mark.parametrize(
    "module",
    [f"pct_{name}" for name in ("gpu_info", "watch", "hold", "gpu_reset", "job", "deploy", "remove", "attach")],
)
def test_a_call_that_hangs_ends_before_a_scheduler_gives_up_after_an_hour(module):
    (target,) = parse_targets({"containers": 200})
    assert longest_call(module, target.settings) < 3500
