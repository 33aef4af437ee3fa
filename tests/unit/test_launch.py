"""The scripts that launch a command and look at it beforehand, run by this machine's sh."""

import json
import subprocess
import sys

import pytest
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.failure import GpuOpsError
from ansible_collections.gpuops.proxmox.plugins.module_utils._jobs import commands, launch, needs
from ansible_collections.gpuops.proxmox.plugins.module_utils._jobs.deployment import (
    Deployment,
    Job,
    PlacedFile,
    Release,
    StartChecks,
)

ACCOUNT = launch.Account("ann", 1000, 1000, "/home/ann")
RELEASE = Release("/opt/train", "abc", "abc", None, False)
AWKWARD = ["a b", "", "it's", '"q"', "$HOME", "%h", "`id`", "\\", "a\nb", "}", "*", "é"]


def context(release=None, files=(), **job):
    job = Job(**{"command": None, "env": {}, "user": "ann", "venv": None, "chdir": None, "devices": [], **job})
    return launch.context_of(Deployment(release, list(files), job, StartChecks(None, None, 1, None)), ACCOUNT, [], {})


def sh(script):
    return subprocess.run(["/bin/sh", "-s"], input=script, env={}, capture_output=True, encoding="utf-8", check=False)


def test_arguments_and_environment_arrive_as_given(tmp_path):
    env = {f"V{at}": value for at, value in enumerate(AWKWARD)}
    program = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ), os.getcwd(), sys.stdin.read()]))"
    done = sh(launch.launch_script(context(env=env, chdir=str(tmp_path)), [sys.executable, "-c", program, *AWKWARD]))
    argv, environment, folder, given = json.loads(done.stdout)
    assert (argv, folder, given) == (AWKWARD, str(tmp_path), "")
    assert environment.items() >= {**env, "PYTHONUNBUFFERED": "1", "HOME": "/home/ann"}.items()


def test_nothing_runs_in_the_wrong_folder():
    done = sh(launch.launch_script(context(chdir="/no/such/folder"), "echo ran"))
    assert (done.returncode, done.stdout) == (126, "")


def test_the_working_folder():
    files = [PlacedFile("/srv/app/train.py", "", "0644", "0:0")]
    assert context(RELEASE, files).workdir == "/opt/train/releases/abc"
    assert context(RELEASE, chdir="src").workdir == "/opt/train/releases/abc/src"
    assert context(RELEASE, chdir="/opt/train/current/src").workdir == "/opt/train/releases/abc/src"
    assert context(files=files).workdir == "/srv/app"
    assert context().workdir == "/home/ann"


def test_current_means_the_release_in_command_and_environment():
    pinned = context(RELEASE, env={"LIBS": "/lib:/opt/train/current/lib"}, chdir="/")
    others = "/opt/train/current.yml /x/opt/train/current /opt/train/currently"
    done = sh(launch.launch_script(pinned, f"echo $LIBS --at=/opt/train/current {others}"))
    assert done.stdout == f"/lib:/opt/train/releases/abc/lib --at=/opt/train/releases/abc {others}\n"


def test_the_longest_redirect_wins():
    assert launch.redirect("/a/current/x /a/y", {"/a": "/staged/a", "/a/current": "/b"}) == "/b/x /staged/a/y"


@pytest.mark.parametrize("extra", ["--resume 'a b'", ["--resume", "a b"]])
@pytest.mark.parametrize(
    "command",
    [
        ["printf", "<%s>"],
        "printf '<%s>'",
        "cd / && . /dev/null; A=1\n# the job\nprintf '<%s>'\n",
        "X='| #' printf \\\n'<%s>' 2>&1",
        "printf '<%s>' \"$@\" | cat # a comment",
    ],
)
def test_extra_arguments_reach_the_program(command, extra):
    assert (
        sh(launch.launch_script(context(chdir="/"), commands.with_arguments(command, extra))).stdout
        == "<--resume><a b>"
    )


@pytest.mark.parametrize(
    "command",
    [
        "python a.py | tee log",
        "python a.py 2>&1 | tee log 2>&1",
        "python a.py | tee log; echo done",
        "conda run python a.py | tee log",
        "conda run python a.py && echo done",
        ". ./train.sh 2>&1 | tee log",
        "eval $TRAIN | tee log",
        ". ./train.sh && echo done",
        "cd run && . ./train.sh",
        "python a.py && echo done",
        "A=1 python a.py && python b.py",
        "python a.py\npython b.py",
        "python a.py & wait",
        "python a.py # run",
        "a;",
    ],
)
def test_extra_arguments_that_would_get_lost_are_refused(command):
    with pytest.raises(GpuOpsError, match="bad_input"):
        commands.with_arguments(command, "--resume")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("nohup python a.py >log 2>&1 &", True),
        ("python a.py & disown", True),
        ("python a.py & echo $! >pid", True),
        ("nohup python a.py >log 2>&1 &\necho started\n", True),
        ("python a.py & # for days", True),
        ("python a.py &>log", False),
        ("python a.py &>>log && python b.py", False),
        ("python a.py --sign '&>'", False),
        ("python a.py # not &>log", False),
        ("tensorboard & python a.py", False),
        ("python a.py & python b.py & wait", False),
        ("python a.py && echo done", False),
        ("python a.py 2>&1", False),
        ("python a.py --url 'x&' \\&", False),
        (["python", "&"], False),
    ],
)
def test_a_command_that_ends_in_the_background_is_recognised(command, expected):
    assert commands.ends_in_background(command) is expected


@pytest.mark.parametrize(
    ("code", "status", "output"),
    [
        ("(exit 3) | tee /dev/null", 3, ""),
        ("true\nsource /dev/null && echo sourced", 0, "sourced\n"),
        ("ls /no/such/file &>/dev/null", 2, ""),
        ("yes | head -n 1", 0, "y\n"),
        ("cd / && yes | head -n 1 # a comment", 0, "y\n"),
        ("yes | head -n 1 && echo skipped", 141, "y\n"),
        ("true | sh -c 'kill -PIPE $$'", 141, ""),
    ],
)
def test_shell_code_runs_under_bash_with_pipefail(code, status, output):
    done = sh(launch.launch_script(context(chdir="/"), code))
    assert (done.returncode, done.stdout, done.stderr) == (status, output, "")


@pytest.mark.parametrize(("env", "port"), [({}, "29500"), ({"MASTER_PORT": "1234"}, "1234")])
def test_the_users_port_outranks_that_of_a_start_together(env, port):
    deployment = Deployment(None, [], Job(None, env, "ann", None, None, []), StartChecks(None, None, 1, None))
    made = launch.context_of(deployment, ACCOUNT, [], {"MASTER_PORT": "29500", "PET_MASTER_PORT": "29500"}).env
    assert (made["MASTER_PORT"], made["PET_MASTER_PORT"]) == (port, port)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("--resume", ["--resume"], "--resume"),
        ("--resume", "--lr 2 --resume", "--lr 2 --resume"),
        (["--lr", "2"], ["--resume"], ["--lr", "2", "--resume"]),
        ("--tag 'a --resume b'", ["--resume"], "--tag 'a --resume b' --resume"),
    ],
)
def test_extra_and_resume_arguments_are_joined_without_repeating(first, second, expected):
    assert commands.joined(first, second) == expected


def test_a_tilde_that_begins_a_path_is_the_users_home():
    env = {"A": "~", "B": "~/ckpt", "C": "/x:~/lib", "D": "~secret", "E": "a~/b"}
    assert [context(env=env).env[name] for name in env] == [
        "/home/ann",
        "/home/ann/ckpt",
        "/x:/home/ann/lib",
        "~secret",
        "a~/b",
    ]


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("sh here.sh --out result.sh", None),
        ("A=1 exec sh here.sh", None),
        ("cd elsewhere && sh other.sh", None),
        ("for a in 1; do :; done", None),
        ('"$SHELL" other.sh', None),
        ("PATH=/x no-such-program", None),
        (["sh", "-c", "other.sh"], None),
        ("no-such-program", "no program no-such-program"),
        ("A=1 no-such-program --flag", "no program no-such-program"),
        (["sh", "typo.sh"], "no readable file typo.sh"),
        (["./here.sh"], "here.sh"),
        (["./direct"], "interpreter /no/python"),
        (["./by-env"], "interpreter no-python"),
        ("sh here.sh 'open", "yntax"),
        ("source here.sh && [[ -e a ]] &>log", None),
        ([sys.executable, "-u", "-m", "json.tool"], None),
        ([sys.executable, "-m", "trian"], "no module trian"),
        (["bash", "-e", "windows"], "CRLF"),
        (["./windows"], "CRLF"),
        ("export A=1; sh windows", "CRLF"),
        ("cd elsewhere && sh windows", None),
    ],
)
def test_the_preflight_finds_what_is_missing_and_runs_nothing(tmp_path, command, complaint):
    (tmp_path / "here.sh").write_text("touch ran")
    for name, first in (("direct", "#!/no/python"), ("by-env", "#!/usr/bin/env no-python"), ("windows", "#!/bin/sh\r")):
        (tmp_path / name).write_text(f"{first}\n")
        (tmp_path / name).chmod(0o755)
    there = context(chdir=str(tmp_path))
    done = sh(launch.launch_script(there, needs.preflight_code(there, [command])))
    assert bool(done.returncode) == bool(complaint)
    assert (complaint or "") in done.stdout + done.stderr
    assert not (tmp_path / "ran").exists()
