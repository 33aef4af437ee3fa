"""The layers of system packages that nodes and containers use on top of the host's /usr."""

from __future__ import annotations

import fcntl
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from .common import CACHE, LabError, make_folder

HOST_PROGRAMS = {"ssh": "openssh-client", "ssh-keygen": "openssh-client", "nsenter": "util-linux"}


class Layer(NamedTuple):
    """A folder in .lab/ that holds what the host lacks of some packages."""

    folder: Path
    packages: str

    @property
    def stamp(self) -> str:
        """What a layer was built from: its packages and the host's release."""
        return f"{self.packages}\n{Path('/etc/os-release').read_text()}"

    def is_current(self) -> bool:
        """Whether it is there, and was built from today's packages on this release of the host."""
        written = self.folder / "stamp"
        return written.exists() and written.read_text() == self.stamp


BASE = Layer(CACHE / "base", "cron dbus lxc make openssh-server procps python3 sudo supervisor systemd tcc tmux")
# Some tests need these. The demo, the benchmark and a lab on a real GPU do not.
EXTRAS = Layer(CACHE / "extras", "docker.io git git-lfs podman python3-venv runc runit")
# Only `make test-real` needs these.
REAL = Layer(CACHE / "real", "logrotate task-spooler")
# With LAB_COREUTILS=rust, containers get these in place of GNU's coreutils, as on Ubuntu 26.04.
RUST = Layer(
    CACHE / "rust", "rust-coreutils libc6 libgcc-s1 libselinux1 libpcre2-8-0 libssl3t64 libsystemd0 libzstd1 zlib1g"
)
_RUST_HOME = "/usr/lib/rust-coreutils"


def layers() -> list[Layer]:
    """Those that are there, the uppermost first."""
    return [layer for layer in (REAL, EXTRAS, BASE) if layer.is_current()]


def container_layers() -> list[Layer]:
    """Those that only containers get, above the others."""
    return [RUST] if os.environ.get("LAB_COREUTILS") == "rust" else []


def require() -> None:
    """Raise unless a lab can start here."""
    if os.geteuid() != 0:
        raise LabError("the lab needs root: it creates namespaces, cgroups and mounts")
    if not BASE.is_current():
        raise LabError("the lab's tools are missing or out of date: run `python -m lab setup`")
    if not all(layer.is_current() for layer in container_layers()):
        raise LabError("the Rust coreutils are missing or out of date: run `python -m lab setup --rust`")
    for program, package in HOST_PROGRAMS.items():
        if not shutil.which(program):
            raise LabError(f"the lab needs `{program}`: install {package}")


def require_extras() -> None:
    """Raise unless the extra layer is there."""
    if not EXTRAS.is_current():
        raise LabError("the lab's extra tools are missing or out of date: run `python -m lab setup --extras`")


def setup(layer: Layer, debs: Path | None = None) -> None:
    """Build a layer from apt, or from a folder of packages. Does nothing if it is there."""
    if layer.is_current():
        return
    if os.geteuid() != 0:
        raise LabError("setup needs root, to keep the owners and modes of the unpacked files")
    make_folder(CACHE)
    with open(CACHE / "setup.lock", "w") as lock, tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if layer.is_current():
            return
        print(f"Unpacking into {layer.folder} what this machine lacks of: {layer.packages}.")
        print("Nothing is installed and no service starts. Root keeps the files' owners and modes.", flush=True)
        unpacked = Path(scratch, "layer")
        if layer == RUST:
            _build_rust(Path(scratch), unpacked)
        else:
            _unpack(debs or _download(layer.packages.split(), Path(scratch)), unpacked)
            _compile_python(unpacked)
        (unpacked / "stamp").write_text(layer.stamp)
        shutil.rmtree(layer.folder, ignore_errors=True)
        unpacked.rename(layer.folder)


def compile_library(source: Path, library: Path, soname: str) -> None:
    """Build a shared library from a C file that includes no header."""
    compiler = shutil.which("tcc", path=f"{BASE.folder}/usr/bin:/usr/bin") or "tcc"
    _call(compiler, "-shared", "-nostdlib", f"-Wl,-soname={soname}", "-o", str(library), str(source))
    library.chmod(0o755)


def _apt(scratch: Path, *options: str) -> list[str]:
    """The start of a command line for an apt whose lists are fresh, and are kept in `scratch`."""
    if not shutil.which("apt-get"):
        raise LabError("the lab needs Debian or Ubuntu: apt-get is missing")
    for folder in ("lists", "debs"):
        make_folder(scratch / folder / "partial")
    apt = [
        "apt-get",
        "-qq",
        f"-oDir::State::Lists={scratch / 'lists'}",
        f"-oDir::Cache={scratch}",
        f"-oDir::Cache::Archives={scratch / 'debs'}",
        "-oAPT::Sandbox::User=root",  # apt's own user may not be able to enter the checkout
        "-oDebug::NoLocking=true",  # dpkg's state is only read
        *options,
    ]
    _call(*apt, "update")
    return apt


def _download(packages: list[str], scratch: Path) -> Path:
    _call(*_apt(scratch), "install", "--download-only", "--no-install-recommends", "--no-upgrade", *packages)
    return scratch / "debs"


def _build_rust(scratch: Path, layer: Path) -> None:
    """Take the programs from Debian testing. They need its C library, so they get a copy that only they use."""
    sources = _call("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)").split()
    mirror = next((uri for uri in sources if uri.endswith("/debian/")), None)
    if not mirror:
        raise LabError("the Rust coreutils come from Debian testing, and apt knows no mirror of Debian here")
    (scratch / "testing.list").write_text(f"deb {mirror} testing main\n")
    apt = _apt(scratch, f"-oDir::Etc::SourceList={scratch}/testing.list", "-oDir::Etc::SourceParts=/dev/null")
    _call("env", "-C", str(scratch / "debs"), *apt, "download", "-t", "testing", "patchelf", *RUST.packages.split())
    home = layer / _RUST_HOME[1:]
    _unpack(scratch / "debs", home)
    [loader] = home.glob("usr/lib/*-linux-gnu*/ld-linux*")
    inside = f"/{loader.relative_to(layer)}"
    patchelf = [str(loader), "--library-path", str(loader.parent), str(home / "usr/bin/patchelf")]
    program = home / "usr/bin/coreutils"
    _call(*patchelf, "--set-interpreter", inside, str(program))
    _call(*patchelf, "--force-rpath", "--set-rpath", os.path.dirname(inside), str(program))
    for name in os.listdir(home / "usr/lib/cargo/bin/coreutils"):
        for folder in ("usr/bin", "usr/sbin"):
            if Path("/", folder, name).exists():
                make_folder(layer / folder)
                os.link(program, layer / folder / name)
    shutil.move(home / "usr/libexec", layer / "usr")  # stdbuf's library


def _unpack(debs: Path, layer: Path) -> None:
    if not debs.is_dir():
        raise LabError(f"{debs} is not a folder")
    make_folder(layer / "usr")
    for deb in sorted(debs.glob("*.deb")):
        _call("dpkg-deb", "--extract", str(deb), str(layer))
    # Older packages still ship files outside /usr, and only /usr is layered.
    for name in ("bin", "sbin", "lib", "lib64"):
        if (layer / name).is_dir() and not (layer / name).is_symlink():
            _call("cp", "--archive", "--link", "--force", str(layer / name), str(layer / "usr"))
            shutil.rmtree(layer / name)


def _compile_python(layer: Path) -> None:
    """Do what the packages' install scripts would: without bytecode every Python start is slow."""
    own = layer / "usr/bin/python3"
    libraries = ":".join(map(str, layer.glob("usr/lib/*-linux-gnu*")))
    for folder in layer.glob("usr/lib/python3*"):
        python = own if own.exists() else "/usr/bin/python3"
        _call("env", f"LD_LIBRARY_PATH={libraries}", str(python), "-m", "compileall", "-q", str(folder))


def _call(*argv: str) -> str:
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        raise LabError(f"`{' '.join(argv)}` failed:\n{done.stdout}{done.stderr}")
    return done.stdout
