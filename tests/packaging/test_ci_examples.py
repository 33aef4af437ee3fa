"""The CI files: valid, safe on a push, and right about keys and reports."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest
import yaml

ROOT = Path(__file__).resolve().parents[2]
GITHUB_FILE = ROOT / "examples/ci/github-deploy.yml"
GITHUB = yaml.safe_load(GITHUB_FILE.read_text())
GITLAB = yaml.safe_load((ROOT / "examples/ci/gitlab-ci.yml").read_text())

# As pasted on Windows, without the last line break that ssh insists on.
KEY = "first line of the key\r\nlast line of the key"
GUARD = "Check who may stop the job"
KNOWN_HOSTS = "pve1.example ssh-ed25519 AAAA"

RECORDER = """
import json, os, pathlib, sys
extra = dict(word.split("=", 1) for word in sys.argv if "=" in word)
reports = pathlib.Path(extra["gpu_report_dir"])
reports.mkdir()
(reports / "deploy.md").write_text("the report")
key = pathlib.Path(os.environ["ANSIBLE_PRIVATE_KEY_FILE"])
ssh = dict(word.split("=") for word in os.environ["ANSIBLE_SSH_COMMON_ARGS"].split() if "=" in word)
print(json.dumps({
    "arguments": sys.argv[1:6], "extra": extra, "env": dict(os.environ), "ssh": ssh,
    "key": [key.read_bytes().decode(), key.stat().st_mode & 0o777],
    "vault": [(path, open(path).read()) for path in [os.environ.get("ANSIBLE_VAULT_PASSWORD_FILE")] if path],
    "known_hosts": pathlib.Path(ssh["UserKnownHostsFile"]).read_text(),
}))
sys.exit(2)
"""


class Runner:
    """A checkout, and an ansible-playbook that writes a report, says how it was called and fails."""

    def __init__(self, folder: Path) -> None:
        self.temp, self.checkout = folder, folder / "checkout"
        recorder = folder / "ansible-playbook"
        recorder.write_text(f"#!/usr/bin/env python3{RECORDER}")
        recorder.chmod(0o755)
        self.checkout.mkdir()
        self.shell("git init -q", {}).check_returncode()

    def shell(self, script: str, env: dict[str, str]) -> subprocess.CompletedProcess[str]:
        env = {"PATH": f"{self.temp}:/usr/bin:/bin", "HOME": str(self.temp), "TMPDIR": str(self.temp), **env}
        command = ["bash", "-e", "-c", script]
        return subprocess.run(command, cwd=self.checkout, env=env, capture_output=True, text=True, check=False)

    def github(self, step: str = "Run the playbook", **overrides: str) -> subprocess.CompletedProcess[str]:
        job = GITHUB["jobs"]["run"]
        (script,) = [found["run"] for found in job["steps"] if found.get("name") == step]
        env = {"RUNNER_TEMP": str(self.temp), "GITHUB_TRIGGERING_ACTOR": "oncall", "PLAYBOOK": "deploy"}
        env.update(JOB="serve", GPU_RESUME="")
        return self.shell(
            script, {**job["env"], **env, "GPU_SSH_KEY": KEY, "GPU_KNOWN_HOSTS": KNOWN_HOSTS, **overrides}
        )

    def gitlab(self, **overrides: str) -> subprocess.CompletedProcess[str]:
        job = GITLAB[".gpu-nodes"]
        env = {"CI_PROJECT_DIR": str(self.checkout), "GITLAB_USER_LOGIN": "oncall", **GITLAB["deploy"]["variables"]}
        env["JOB"] = "serve"
        for name, content in (("GPU_SSH_KEY", KEY), ("GPU_KNOWN_HOSTS", KNOWN_HOSTS)):
            (self.temp / name).write_text(content)
            env[name] = str(self.temp / name)
        return self.shell("\n".join(job["script"]), {**job["variables"], **env, **overrides})


@pytest.fixture
def runner(tmp_path: Path) -> Runner:
    return Runner(tmp_path)


@pytest.mark.more_tools
def test_actionlint_accepts_the_github_workflows() -> None:
    actionlint = shutil.which("actionlint", path=f"{ROOT}/.cache/actionlint/bin:{os.environ['PATH']}")
    assert actionlint, "actionlint is not installed: `make test-matrix` fetches it"
    workflows = [*ROOT.glob("examples/ci/github-*.yml"), *ROOT.glob(".github/workflows/*.yml")]
    result = subprocess.run([actionlint, *workflows], cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def test_on_github_a_push_only_deploys_and_the_rest_is_checked_first() -> None:
    [run] = GITHUB["jobs"].values()
    assert set(GITHUB["on"]) == {"push", "workflow_dispatch"}
    # A push has no inputs.
    assert run["env"]["PLAYBOOK"] == "${{ inputs.playbook || 'deploy' }}"
    assert (run["steps"][0]["name"], run["steps"][0]["if"]) == (GUARD, "github.event_name != 'push'")
    assert run["concurrency"] == {"group": "gpu-nodes-${{ matrix.job }}", "cancel-in-progress": False}
    assert [step.get("if") for step in run["steps"][-2:]] == ["always()", "always()"]


@pytest.mark.parametrize(
    ("operators", "branch", "refusal"),
    [
        ("oncall", "main", ""),
        ("backup, OnCall\r\nthird", "main", ""),
        ("", "main", "oncall may not stop the job"),
        ("oncall-2 not-oncall", "main", "oncall may not stop the job"),
        ("oncall", "experiment", "from the branch main"),
    ],
)
def test_on_github_only_an_operator_on_main_stops_a_job(runner: Runner, operators, branch, refusal) -> None:
    result = runner.github(GUARD, GPU_OPERATORS=operators, GITHUB_REF=f"refs/heads/{branch}")
    assert result.returncode == (1 if refusal else 0) and refusal in result.stderr


def test_both_fetch_submodules_and_use_the_runners_python() -> None:
    actions = {step["uses"].partition("@")[0]: step for step in GITHUB["jobs"]["run"]["steps"] if "uses" in step}
    assert actions["actions/checkout"]["with"]["submodules"] == "recursive"
    assert GITLAB[".gpu-nodes"]["variables"]["GIT_SUBMODULE_STRATEGY"] == "recursive"
    assert "actions/setup-python" not in actions  # it has no builds for Debian


def test_on_gitlab_a_push_only_deploys_and_the_rest_is_manual() -> None:
    jobs: dict[str, Any] = {name: job for name, job in GITLAB.items() if name not in ("stages", "variables")}
    base = jobs.pop(".gpu-nodes")
    assert (base["resource_group"], base["interruptible"]) == ("gpu-nodes-$JOB", False)
    assert (base["artifacts"]["when"], base["artifacts"]["paths"]) == ("always", ["reports/"])
    # An unquoted colon would turn a command into a mapping.
    assert all(isinstance(command, str) for command in base["before_script"] + base["script"])
    assert [job["stage"] for job in jobs.values()] == GITLAB["stages"]
    for job in jobs.values():
        assert set(job) == {"extends", "stage", "variables", "rules"}
        assert job["extends"] == ".gpu-nodes"
        for rule in job["rules"]:
            assert rule["if"].startswith("$CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH")
            assert job["variables"]["PLAYBOOK"] == "deploy" or rule["when"] == "manual"


@pytest.mark.parametrize("service", ["github", "gitlab"])
def test_the_job_passes_on_failure_and_leaves_nothing_to_deploy(runner: Runner, service: str) -> None:
    result = getattr(runner, service)()
    assert result.returncode == 2, result.stderr
    call = json.loads(result.stdout)
    assert call["arguments"] == ["-i", "inventory.yml", "gpuops.proxmox.deploy", "-l", "gpu-nodes"]
    assert (call["extra"]["gpu_operator"], call["extra"]["gpu_job_name"]) == (f"oncall@{service}", "serve")
    assert call["vault"] == []
    assert call["key"] == ["first line of the key\nlast line of the key\n", 0o600]
    assert (call["known_hosts"].strip(), call["ssh"]["StrictHostKeyChecking"]) == (KNOWN_HOSTS, "yes")
    assert call["env"]["ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED"] == call["env"]["ANSIBLE_PIPELINING"] == "true"
    assert call["env"]["ANSIBLE_STDOUT_CALLBACK"] == "gpuops.proxmox.brief"
    assert call["env"]["ANSIBLE_HOST_PATTERN_MISMATCH"] == "error"
    assert call["env"]["ANSIBLE_TRANSFORM_INVALID_GROUP_CHARS"] == "ignore"

    key = Path(call["env"]["ANSIBLE_PRIVATE_KEY_FILE"])
    assert runner.checkout not in key.parents
    assert not key.exists()
    assert runner.shell("git status --porcelain && echo clean", {}).stdout == "clean\n"


@pytest.mark.parametrize("service", ["github", "gitlab"])
def test_the_vaults_password_is_in_a_file_outside_the_checkout_for_the_run_only(runner: Runner, service: str) -> None:
    [(path, password)] = json.loads(getattr(runner, service)(GPU_VAULT_PASSWORD="two $words").stdout)["vault"]
    assert password == "two $words\n"
    assert runner.checkout not in Path(path).parents and not Path(path).exists()


def test_the_examples_name_the_jobs_of_the_example_inventory() -> None:
    jobs = list(yaml.safe_load((ROOT / "examples/ci/inventory.yml").read_text())["gpu-nodes"]["vars"]["gpu_jobs"])
    assert GITHUB["on"]["workflow_dispatch"]["inputs"]["job"]["options"] == jobs
    assert json.dumps(jobs) in GITHUB["jobs"]["run"]["strategy"]["matrix"]["job"]
    assert GITLAB[".gpu-nodes"]["parallel"]["matrix"] == [{"JOB": jobs}]


@pytest.mark.parametrize("service", ["github", "gitlab"])
@pytest.mark.parametrize("secret", ["GPU_SSH_KEY", "GPU_KNOWN_HOSTS"])
def test_a_missing_secret_is_named_before_ansible_runs(runner: Runner, service: str, secret: str) -> None:
    result = getattr(runner, service)(**{secret: ""})
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{secret}: add this" in result.stderr


def test_a_gitlab_key_of_the_wrong_type_is_not_printed(runner: Runner) -> None:
    result = runner.gitlab(GPU_SSH_KEY=KEY)
    assert "of type File" in result.stderr
    assert "line of the key" not in result.stdout + result.stderr


def test_github_shows_the_report_of_a_failed_run(runner: Runner) -> None:
    summary = runner.temp / "summary"
    runner.github()
    runner.github("Show the report", GITHUB_STEP_SUMMARY=str(summary))
    assert summary.read_text() == "the report"


@pytest.mark.parametrize("service", ["github", "gitlab"])
@pytest.mark.parametrize(
    ("playbook", "choice", "passed"),
    [
        ("redeploy", "true", "true"),
        ("rollback", "false", "false"),
        ("restart", "unset", None),
        ("deploy", "", None),
        ("deploy", "true", None),
    ],
)
def test_only_a_start_gets_the_choice_to_resume(runner: Runner, service: str, playbook, choice, passed) -> None:
    call = json.loads(getattr(runner, service)(PLAYBOOK=playbook, GPU_RESUME=choice).stdout)
    assert call["extra"].get("gpu_job_resume") == passed


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/ci/git*.yml")), ids=lambda path: path.name)
def test_each_example_installs_a_tested_ansible(example: Path) -> None:
    oldest = yaml.safe_load((ROOT / "meta/runtime.yml").read_text())["requires_ansible"].partition(",")[0]
    [wanted] = re.findall(r"install \"?ansible-core([^\"\n]*)", example.read_text())
    assert wanted == f"{oldest.removesuffix('.0')},<2.23"
