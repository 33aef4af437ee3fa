"""A value of gpu_job_env is masked on every path, also in a run that was not given it."""

import pytest

from tests.lab.deploying import STATE, seen
from tests.lab.harness import TRAIN

LICENCE = "Zq8r correct horse Zq8r battery Zq8r staple"
PEM = "-----BEGIN KEY-----\nZq8rMIIEvQIBADANBgkq\n-----END KEY-----\n"
# The value is long and comes late, so that messages cut it in two.
SHOWS_IT = {"command": f'python3 {TRAIN} --tag "padding $LICENCE"', "env": {"LICENCE": LICENCE}, "job_settle": 0}


def test_a_command_line_is_masked_by_those_who_were_not_given_the_value(ansible, module, node):
    module("pct_job", job_name="colleague", **SHOWS_IT).passed()

    verify = ansible("verify.yml", "-vvv", gpu_only=200).failed("memory_held")
    reset = module("pct_gpu_reset").passed()

    for text in (verify.output, *(path.read_text() for path in verify.reports.iterdir()), reset.output):
        assert "padding ***" in text.replace("\\", "") and "Zq8r" not in text
    assert "train.py" in node.journal() and "Zq8r" not in node.journal()


@pytest.mark.parametrize("damage", ["truncate -s -30", 'sed -i \'s/"format": 1/"format": 9/\''])
def test_a_damaged_record_neither_blocks_a_reset_nor_uncovers_a_value(module, node, damage):
    module("pct_job", **SHOWS_IT).passed()
    node[200].run(f"{damage} {STATE}/history.json; head -c 999 /dev/urandom >{STATE}/run.json")

    reset = module("pct_gpu_reset").passed()

    assert not node[200].find("train.py") and "padding ***" in reset.output
    assert "Zq8r" not in reset.output + node.journal()


def test_the_job_of_a_neighbour_that_shares_the_gpu_is_masked(module, node):
    module("pct_job", containers=[202], **SHOWS_IT).passed()

    reset = module("pct_gpu_reset").failed("foreign_holder")

    assert "padding ***" in seen(reset, 200) and "Zq8r" not in reset.output


def test_a_value_that_the_job_prints_escaped_is_masked(module, node):
    code = (
        "import json, os, shlex, urllib.parse\n"
        "for escape in repr, json.dumps, urllib.parse.quote_plus, shlex.quote: print(escape(os.environ['PEM']))\n"
        "raise ValueError({'pem': os.environ['PEM']})"
    )
    start = module("pct_job", command=["python3", "-c", code], env={"PEM": PEM}).failed("job_exited")
    status = module("pct_gpu_info", jobs=True)

    for call in (start, status):
        assert "ValueError: {'pem': '***" in call.output and "Zq8r" not in call.output


def test_names_stay_whole_though_a_variable_repeats_them(module, node):
    env = {"RUN_NAME": "llama-finetune", "HOST": "neighbour", "OWNER": "night-shift"}
    options = {"containers": [202], "job_name": "llama-finetune", "operator": "night-shift", "job_settle": 0}
    module("pct_job", command=["python3", TRAIN], env=env, **options).passed()

    container = module("pct_gpu_info", containers=[202], jobs=True).passed().container(202)

    [job] = container["jobs"]
    assert (container["name"], job["started"]["by"]) == ("neighbour", "night-shift")
    assert job["log"]["path"].startswith("/var/log/gpuops/llama-finetune/")
