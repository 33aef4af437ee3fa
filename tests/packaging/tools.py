"""Programs that the packaging tests run."""

import os
import re
import subprocess

from lab.api.installed import run_ansible
from lab.common import REPOSITORY

NODE_PYTHONS = ("3.9", "3.13")


def provided(path):
    assert (REPOSITORY / path).exists(), f"{path} is missing: the make target that runs this test sets it up"
    return REPOSITORY / path


def run(command, cwd, env=None, statuses=(0,)):
    """The output of a command that has to succeed."""
    done = subprocess.run(
        command,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
        check=False,
    )
    assert done.returncode in statuses, done.stdout
    return done.stdout


def git(folder, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    return run(["git", *identity, *arguments], folder, {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull})


def as_user(home, program, *arguments):
    """Runs an Ansible program that knows only the collections installed in that home."""
    done = run_ansible(home, program, *arguments, env={"ANSIBLE_COLLECTIONS_PATH": f"{home}/.ansible/collections"})
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def galaxy(home, *arguments):
    as_user(home, "ansible-galaxy", "collection", *arguments)


def warnings(output):
    return re.findall(r"\[[A-Z ]*WARNING\].*|\w+Warning: .*", output)
