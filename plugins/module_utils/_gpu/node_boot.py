"""Makes the NVIDIA device files, and fills one folder with the loaded driver's libraries for containers to mount.

attach.yml of gpuops.proxmox installs this file on the node, where a unit runs it at each boot. So it imports only the
standard library. A container may be able to write to the folder, so nothing in there is run, parsed or followed.
"""

from __future__ import annotations

import glob
import os
import re
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

HOME = "/var/lib/gpuops-nvidia"
FOLDER = f"{HOME}/driver"
_DRIVER = "/proc/driver/nvidia"
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/nvidia/bin"
_ESSENTIAL = ("libcuda.so.{}", "libnvidia-ml.so.{}", "nvidia-smi")
_FIXED_OPTIONS = {
    "/dev/nvidiactl": ["-c", "255"],
    "/dev/nvidia-uvm": ["-u", "-c", "0"],
    "/dev/nvidia-uvm-tools": ["-u", "-c", "0"],
    "/dev/nvidia-modeset": ["-m"],
    "/dev/nvidia-nvlink": ["-l"],
    "/dev/nvidia-nvswitchctl": ["-s", "-c", "255"],
    "/dev/nvidia-caps/nvidia-cap1": ["-f", f"{_DRIVER}/capabilities/mig/config"],
    "/dev/nvidia-caps/nvidia-cap2": ["-f", f"{_DRIVER}/capabilities/mig/monitor"],
}


def modprobe_options(path: str) -> list[str] | None:
    """Returns the options with which nvidia-modprobe makes a device file. None if it cannot."""
    numbered = re.fullmatch(r"/dev/nvidia(-nvswitch)?([0-9]+)", path)
    if numbered:
        return [*(["-s"] if numbered[1] else []), "-c", numbered[2]]
    return _FIXED_OPTIONS.get(path)


def make_devices() -> list[str]:
    """Makes the files of all cards, and the others that a container's config names. Returns those that failed."""
    failed = _make(["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"])  # this loads the driver
    minors = _search(r"Device Minor:\s*([0-9]+)", f"{_DRIVER}/gpus/*/information")
    named = _search(r"/dev/nvidia-[\w/-]+", "/etc/pve/lxc/*.conf")
    return failed + _make([*(f"/dev/nvidia{minor}" for minor in minors), *sorted(set(named) - set(failed))])


def _make(paths: Iterable[str]) -> list[str]:
    failed = []
    for path in paths:
        options = modprobe_options(path)
        if options and not os.path.exists(path):
            with suppress(OSError):
                subprocess.run(["nvidia-modprobe", *options], env={"PATH": _PATH}, check=False)
            failed += [] if os.path.exists(path) else [path]
    return failed


def _search(pattern: str, files: str) -> list[str]:
    found = []
    for path in glob.glob(files):
        with suppress(OSError):  # a card that fell off the bus
            found += re.findall(pattern, Path(path).read_text(encoding="utf-8", errors="replace"))
    return found


def _ldconfig(*arguments: str) -> str:
    return os.fsdecode(subprocess.check_output(["ldconfig", *arguments], env={"PATH": _PATH}))


def library_folders() -> list[str]:
    """Lists the folders in the linker's cache, and the folders that its links lead to, as with Debian's packages."""
    cached = re.findall(r" => (/.*)", _ldconfig("-p"))
    return list(dict.fromkeys(os.path.dirname(path) for each in cached for path in (each, os.path.realpath(each))))


def _architecture(path: str) -> bytes:
    """Reads an ELF file's word size and machine. The driver comes with 32-bit libraries of the same names."""
    with open(path, "rb") as file:
        header = file.read(20)
    return header[:5] + header[18:]


def driver_files(version: str, folders: Iterable[str], nvidia_smi: str | None) -> dict[str, str]:
    """Finds the files of that version of the driver, by name. This is the rule of NVIDIA's container toolkit."""
    files = {"nvidia-smi": os.path.realpath(nvidia_smi)} if nvidia_smi else {}
    for folder in folders:
        for pattern in (f"lib*.so.{version}", "libnvidia-nvvm70.so.*"):
            for path in glob.glob(f"{glob.escape(folder)}/{pattern}"):
                if os.path.isfile(path) and _architecture(path) == _architecture(sys.executable):
                    files.setdefault(os.path.basename(path), os.path.realpath(path))
    return files


def with_links(files: dict[str, str], folders: Iterable[str]) -> dict[str, str]:
    """Adds the links by which programs ask for those files. A link's target is a name, and a file's source a path."""
    with tempfile.TemporaryDirectory() as scratch:
        for name, source in files.items():
            os.symlink(source, f"{scratch}/{name}")
        _ldconfig("-n", scratch)
        linked = {name: os.readlink(f"{scratch}/{name}") for name in os.listdir(scratch)}
    # Some programs open a library by its bare name. NVIDIA's toolkit gives these links too.
    on_the_node = {os.path.basename(path) for folder in folders for path in glob.glob(f"{glob.escape(folder)}/*.so")}
    bare = {f"{name.partition('.so.')[0]}.so": name for name in files}
    links = {name: target for name, target in bare.items() if name in (*on_the_node, "libnvidia-opticalflow.so")}
    # Compilers such as Triton link with -lcuda.
    return {**linked, **links, **files, "libcuda.so": "libcuda.so.1"}


def wanted_contents(version: str) -> dict[str, str] | None:
    """Lists what the folder should hold for the loaded version.

    Between an upgrade and the reboot, only the folder has that version. Then this returns None, to keep the folder.
    If the folder lacks the version too, it raises FileNotFoundError.
    """
    folders = library_folders()
    files = driver_files(version, folders, shutil.which("nvidia-smi", path=_PATH))
    essential = [name.format(version) for name in _ESSENTIAL]
    lacking = [name for name in essential if name not in files]
    if lacking and not all(os.path.lexists(f"{FOLDER}/{name}") for name in essential):
        raise FileNotFoundError(f"the node runs driver {version}, and has no {' or '.join(lacking)}")
    return None if lacking else with_links(files, folders)


def outdated(folder: str, wanted: dict[str, str]) -> list[str]:
    """Lists the names that are to be written or removed, files before the links to them."""
    present = os.listdir(folder) if os.path.isdir(folder) else []
    differing = [name for name in wanted if name not in present or not _is_current(f"{folder}/{name}", wanted[name])]
    return sorted(differing, key=lambda name: not os.path.isabs(wanted[name])) + sorted(set(present) - set(wanted))


def _is_current(path: str, source: str) -> bool:
    copy = os.lstat(path)
    if not os.path.isabs(source):
        return stat.S_ISLNK(copy.st_mode) and os.readlink(path) == source
    original = os.stat(source)
    same_time = int(copy.st_mtime) == int(original.st_mtime)  # some file systems keep only whole seconds
    return copy.st_mode == stat.S_IFREG | 0o755 and copy.st_size == original.st_size and same_time


def fill(folder: str, wanted: dict[str, str]) -> None:
    """Replaces each outdated entry atomically. The folder itself is kept, because the containers have mounted it.

    The files are copies: through a hard link, a container could change the node's own library.
    """
    os.makedirs(folder, exist_ok=True)
    draft = f"{folder}.draft"
    for name in outdated(folder, wanted):
        path = f"{folder}/{name}"
        with suppress(FileNotFoundError):
            os.unlink(draft)
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        if name not in wanted:
            Path(path).unlink(missing_ok=True)
            continue
        if os.path.isabs(wanted[name]):
            shutil.copy2(wanted[name], draft)
            os.chmod(draft, 0o755)
        else:
            os.symlink(wanted[name], draft)
        os.replace(draft, path)


def main() -> None:
    os.umask(0o022)
    problems = [f"nvidia-modprobe did not make {path}" for path in make_devices()]
    versions = _search(r" ([0-9]{3,}(?:\.[0-9]+)+)\s", f"{_DRIVER}/version")
    try:
        if not versions:
            problems.append("the NVIDIA driver is not loaded")
        elif wanted := wanted_contents(versions[0]):
            fill(FOLDER, wanted)
    except OSError as error:
        problems.append(str(error))
    if problems:
        raise SystemExit("\n".join(problems))


if __name__ == "__main__":
    main()
