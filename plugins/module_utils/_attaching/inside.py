"""What a container needs inside to use the mounted driver: a linker file, a boot unit, and links to nvidia-smi."""

from __future__ import annotations

from .._core.failure import GpuOpsError
from .._linux.script import ShellFunction, program
from .._target.container import Container
from .._target.driver_mount import MOUNT_POINT

_BOOT_SECONDS = 30
_LDCONFIG_SECONDS = 120
# The first file wins. NVIDIA's compatibility packages have names such as 00-compat.conf and 000_cuda.conf.
_LINKER_FILE = "/etc/ld.so.conf.d/00-00-gpuops-nvidia.conf"
_UNIT = "/etc/systemd/system/gpuops-ldconfig.service"
# Some of the driver's libraries have its version in their soname, so the cache is stale after an upgrade.
# systemd's own ldconfig.service writes the same temporary file, so the two must not run together.
_UNIT_TEXT = """\
[Unit]
Description=Find the node's NVIDIA libraries
DefaultDependencies=no
After=local-fs.target ldconfig.service
Before=sysinit.target

[Service]
Type=oneshot
ExecStart=/sbin/ldconfig -X

[Install]
WantedBy=sysinit.target"""
# Pairs of a link and its target. A link never replaces a file, so a container keeps its own /usr/bin/nvidia-smi.
# The link in /usr/local/bin then comes first on the PATH. The link in /usr/bin is for pct exec, which looks only there.
_LINKS = (
    *("/etc/systemd/system/sysinit.target.wants/gpuops-ldconfig.service", _UNIT),
    *("/usr/local/bin/nvidia-smi", f"{MOUNT_POINT}/nvidia-smi"),
    *("/usr/bin/nvidia-smi", f"{MOUNT_POINT}/nvidia-smi"),
)

# Both functions print each path that differs, and change it if the first argument is `apply`.
_ADD = ShellFunction(r"""
    add_driver_files() (
        mode=$1 folder=$2 linker_file=$3 unit=$4 unit_text=$5 stale=
        shift 5
        differs() { echo "$1"; stale=yes; [ "$mode" = apply ] && mkdir -p "${1%/*}"; }
        if [ "$(cat "$linker_file" 2>/dev/null)" != "$folder" ] && differs "$linker_file"; then
            echo "$folder" >"$linker_file"
        fi
        if [ "$(cat "$unit" 2>/dev/null)" != "$unit_text" ] && differs "$unit"; then
            printf '%s\n' "$unit_text" >"$unit"
        fi
        while [ $# -gt 0 ]; do
            if [ ! -e "$1" ] && [ "$(readlink "$1")" != "$2" ] && differs "$1"; then rm -f "$1"; ln -s "$2" "$1"; fi
            shift 2
        done
        cached=$(ldconfig -p | grep -o "$folder/.*") || stale=yes
        for library in $cached; do [ -e "$library" ] || stale=yes; done
        [ -z "$(find "$folder" -maxdepth 0 -newer /etc/ld.so.cache 2>/dev/null)" ] || stale=yes
        if [ "$stale" ] && differs /etc/ld.so.cache; then ldconfig -X >/dev/null; fi
    )""")
_REMOVE = ShellFunction("""
    remove_driver_files() (
        mode=$1 folder=$2 linker_file=$3 unit=$4
        shift 5
        differs() { echo "$1"; [ "$mode" = apply ]; }
        while [ $# -gt 0 ]; do
            if [ "$(readlink "$1")" = "$2" ] && differs "$1"; then rm "$1"; fi
            shift 2
        done
        for file in "$linker_file" "$unit"; do
            if [ -e "$file" ] && differs "$file"; then rm "$file"; fi
        done
        if ldconfig -p 2>/dev/null | grep -qF "$folder/" && differs /etc/ld.so.cache; then ldconfig -X >/dev/null; fi
        if [ -d "$folder" ] && [ -z "$(ls -A "$folder")" ] && differs "$folder"; then rmdir "$folder"; fi
    )""")
_AWAIT_BOOT = ShellFunction("""
    await_boot() (
        [ -e /run/systemd/system ] || readlink /proc/1/exe | grep -q systemd || exit 0
        timeout "$1" sh -c 'until systemctl is-system-running | grep -qE "running|degraded"; do sleep 0.2; done'
    )""")


def require_glibc(container: Container) -> None:
    """Fails unless the container's linker reads /etc/ld.so.conf.d."""
    if container.shell.run(program("grep", "-q", "ld.so.conf.d", "/etc/ld.so.conf"), "reading /etc/ld.so.conf").status:
        seen = "the container's /etc/ld.so.conf does not include /etc/ld.so.conf.d"
        raise GpuOpsError("bad_input", seen, "NVIDIA's libraries need glibc. Use a template such as Debian or Ubuntu.")


def update_files(container: Container, present: bool, apply: bool) -> bool:
    """Adds or removes the files, and returns whether any differed. Without `apply` it only compares."""
    function = _ADD if present else _REMOVE
    script = function("apply" if apply else "check", MOUNT_POINT, _LINKER_FILE, _UNIT, _UNIT_TEXT, *_LINKS)
    said = container.shell.write(script, "updating the driver's files in the container", _LDCONFIG_SECONDS)
    return any(line.startswith("/") for line in said.split("\n"))


def await_boot(container: Container) -> None:
    """Gives systemd some time to finish starting, so that the next playbook can use it."""
    container.shell.run(
        _AWAIT_BOOT(_BOOT_SECONDS), "waiting for systemd", _BOOT_SECONDS + container.settings.probe_timeout
    )
