"""A user's site, from which an earlier release deployed, and the files which that left in the containers.

Every stored release was given these sources and settings, so they cannot change. Something new needs a site of its own.
"""

import io
import json
import os
import re
import subprocess
import tarfile
import time

from lab import wait_for

LEFT_BEHIND = (
    "opt/train*",
    "srv/single",
    "var/lib/gpuops",
    "var/log/gpuops",
    "var/lib/systemd/linger/*",
    "etc/needrestart/conf.d/gpuops.conf",
    "etc/systemd/system/gpuops-*",
    "etc/systemd/system/*.wants/gpuops-*",
)
# Python and the kernel's process accounting write these, in binary.
NOT_OURS = ("--exclude=__pycache__", "--exclude=.exits/records*")
BOOT_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}:[0-9]+")
SECRET = "Zq81mmT0pLxv44"
JOB = """\
import os, sys, time
from model import VERSION
sys.path.insert(0, "/lab/workloads")
import gpu
gpu.allocate(0, 100)
print("version", VERSION, "token", os.environ.get("HUB"), "arguments", sys.argv[1:])
time.sleep(3600)
"""
AS_RELEASE = {"dest": "/opt/train", "devices": [0]}
VARIABLES = {
    "gpu_operator": "earlier@site",
    "gpu_job_settle": 0,
    "gpu_job_ready": "^version",
    "gpu_containers": [
        {
            "vmid": 200,
            **AS_RELEASE,
            "src": "checkout",
            "shared": ["checkpoints"],
            "files": [{"src": "folder/model.py", "dest": "/srv/single/copy.py", "mode": "0640"}],
            "command": "sh bin/run.sh --rate 0.1",
            "env": {"HUB": SECRET},
            "user": "trainer",
            "check": "python3 -m py_compile job.py",
            "smoke": "true",
        },
        {
            "vmid": 201,
            "files": [{"src": f"folder/{name}", "dest": f"/srv/single/{name}"} for name in ("job.py", "model.py")],
            "command": ["python3", "job.py"],
        },
        {"vmid": 202, **AS_RELEASE, "src": "folder", "command": ["python3", "job.py"], "extra_args": ["--fast"]},
    ],
}


def write_sources(top, version):
    """A plain folder, and a git checkout as a umask of 002 makes it. Each version is the same commit every time."""
    files = {"job.py": JOB, "model.py": f"VERSION = {version}\n", "bin/run.sh": 'exec python3 job.py "$@"\n'}
    for source, umask in (("folder", 0o022), ("checkout", 0o002)):
        (top / source / "bin").mkdir(parents=True, exist_ok=True)
        (top / source / "bin").chmod(0o777 & ~umask)
        for name, text in files.items():
            (top / source / name).write_text(text)
            (top / source / name).chmod((0o777 if name.endswith(".sh") else 0o666) & ~umask)
    identity = {"NAME": "Test", "EMAIL": "test@example.invalid", "DATE": "2026-01-01T00:00:00Z"}
    environment = {f"GIT_{who}_{key}": value for who in ("AUTHOR", "COMMITTER") for key, value in identity.items()}
    subprocess.run(
        f"git init -q && git add -A && git commit -qm 'Version {version}'",
        shell=True,
        cwd=top / "checkout",
        env={"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", **environment},
        check=True,
    )


def boot_id(container):
    """What a run's record and events name this boot by: the kernel's id, and the start time of init."""
    started = container.read("/proc/1/stat").rpartition(") ")[2].split()[19]
    return f"{container.read('/proc/sys/kernel/random/boot_id').strip()}:{started}"


def read_files(container, globs=LEFT_BEHIND):
    """All that the collection has written there, as plain values."""
    paths = container.run(f"cd / && ls -d {' '.join(globs)}", check=False).stdout.split()
    command = [*container.enter(), "/bin/tar", "-C", "/", "-c", "--sort=name", *NOT_OURS, *paths]
    packed = subprocess.run(command, input=b"", capture_output=True, check=True).stdout
    files = {}
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        for member in archive:
            entry = {"mode": f"{member.mode:04o}", "owner": member.uid, "modified": member.mtime}
            if member.issym():
                entry["link"] = member.linkname
            elif member.isfile():
                entry["text"] = archive.extractfile(member).read().decode()
            files[member.name] = entry
    return files


def write_files(container, files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, entry in files.items():
            member, content = tarfile.TarInfo(name), entry.get("text", "").encode()
            member.type = (
                tarfile.SYMTYPE if "link" in entry else tarfile.REGTYPE if "text" in entry else tarfile.DIRTYPE
            )
            member.mode, member.mtime, member.size = int(entry["mode"], 8), entry["modified"], len(content)
            member.uid = member.gid = entry["owner"]
            member.linkname = entry.get("link", "")
            archive.addfile(member, io.BytesIO(content))
    unpack = [*container.enter(), "/bin/tar", "-C", "/", "-xp", "--numeric-owner"]
    subprocess.run(unpack, input=packed.getvalue(), capture_output=True, check=True)


def put_back(container, files, *running):
    """Writes what read_files returned, as if in this boot, and starts the jobs `running` from their stored units."""
    text = json.dumps(files)
    for boot in set(BOOT_ID.findall(text)):
        text = text.replace(boot, boot_id(container))
    files = json.loads(text)
    # A unit that finds its run's events takes the start for a restart, so they are written after it.
    latest = [f"var/log/gpuops/{job}/{files[f'var/log/gpuops/{job}/latest.log']['link']}" for job in running]
    events = {name: files[name] for log in latest if (name := log.removesuffix(".log") + ".events") in files}
    write_files(container, {name: entry for name, entry in files.items() if name not in events})
    for job in running:
        container.run(f"systemctl daemon-reload && systemctl start gpuops-job-{job}")
        wait_for(lambda job=job: len(log_lines(container, job)) == 2, 60, "the job to add its line to the stored log")
    if events:
        write_files(container, events)


def log_lines(container, job="train"):
    return container.read(f"/var/log/gpuops/{job}/latest.log").splitlines()


def record(container, name, job="train"):
    return json.loads(container.read(f"/var/lib/gpuops/{job}/{name}"))


def stored_record(files, name, job="train"):
    return json.loads(files[f"var/lib/gpuops/{job}/{name}"]["text"])


def deployments_to_report(files, job="train"):
    """What a report has to say of the stored deployments."""
    return [
        {
            **{key: stored[key] for key in ("number", "previous", "by", "proved") if key in stored},
            "at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(stored["at"])),
            "release": stored["release"] and stored["release"]["name"],
            "revision": stored["release"] and stored["release"]["revision"],
            "files": [file["dest"] for file in stored["files"]],
        }
        for stored in stored_record(files, "history.json", job)["deployments"]
    ]
