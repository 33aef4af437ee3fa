"""Which of the node's files go into the driver's folder, and how the folder is refreshed."""

import os

import pytest
from ansible_collections.gpuops.proxmox.plugins.module_utils._gpu import node_boot

from lab import tools

VERSION, OTHER = "550.163.01", "580.65.06"
MULTIARCH = "usr/lib/x86_64-linux-gnu"
SONAMES = {
    "libcuda": "libcuda.so.1",
    "libnvidia-ml": "libnvidia-ml.so.1",
    "libnvidia-nvvm": "libnvidia-nvvm.so.4",
    "libnvidia-gpucomp": "libnvidia-gpucomp.so.{}",
    "libnvidia-not-yet-invented": "libnvidia-not-yet-invented.so.7",
}


def library(path, soname):
    path.parent.mkdir(parents=True, exist_ok=True)
    source = path.with_name("empty.c")
    source.write_text("int answer(void) { return 0; }\n")
    tools.compile_library(source, path, soname)


def install(root, version, debian):
    """Lays a driver out as NVIDIA's installer or Debian's packages do. Returns its lines of ldconfig -p."""
    cached = []
    for name, soname in SONAMES.items():
        folder = root / MULTIARCH / ("nvidia/current" if debian and "gpucomp" not in name else "")
        path, link = folder / f"{name}.so.{version}", root / MULTIARCH / soname.format(version)
        library(path, link.name)
        if not link.exists():
            link.symlink_to(path)
        cached.append(f"\t{link.name} (libc6,x86-64) => {link}\n")
    return cached


@pytest.mark.parametrize("debian", [False, True], ids=["NVIDIA's installer", "Debian's packages"])
def test_the_folder_gets_what_carries_the_loaded_version(tmp_path, monkeypatch, debian):
    cached = install(tmp_path, OTHER, debian) + install(tmp_path, VERSION, debian)
    library(tmp_path / MULTIARCH / "libnvidia-nvvm70.so.4", "libnvidia-nvvm70.so.4")
    library(tmp_path / MULTIARCH / "libz.so.1", "libz.so.1")
    narrow = tmp_path / f"usr/lib32/libcuda.so.{VERSION}"
    narrow.parent.mkdir()
    narrow.write_bytes(b"\x7fELF\x01" + bytes(13) + b"\x03\0")
    (tmp_path / MULTIARCH / "libnvidia-ml.so").symlink_to("libnvidia-ml.so.1")
    (tmp_path / "nvidia-smi").write_text("the program")
    with monkeypatch.context() as patched:  # the real cache is the machine's
        patched.setattr(
            node_boot, "_ldconfig", lambda _option: "".join([f"\tlibcuda.so.1 (libc6) => {narrow}\n", *cached])
        )
        folders = node_boot.library_folders()
    folder = tmp_path / "driver"

    node_boot.fill(
        str(folder),
        node_boot.with_links(node_boot.driver_files(VERSION, folders, str(tmp_path / "nvidia-smi")), folders),
    )

    files = {f"{name}.so.{VERSION}" for name in SONAMES} | {"libnvidia-nvvm70.so.4", "nvidia-smi"}
    links = {soname.format(VERSION) for soname in SONAMES.values()} - files | {"libcuda.so", "libnvidia-ml.so"}
    assert (folder / "libnvidia-ml.so").resolve() == folder / f"libnvidia-ml.so.{VERSION}"
    assert {path.name for path in folder.iterdir() if not path.is_symlink()} == files
    assert {path.name for path in folder.iterdir() if path.is_symlink()} == links
    assert (folder / "libcuda.so").resolve() == folder / f"libcuda.so.{VERSION}"
    assert (folder / "libcuda.so").read_bytes() != narrow.read_bytes()


def test_a_refresh_keeps_the_folder_and_follows_nothing_that_was_put_in_it(tmp_path):
    folder, source, outside = tmp_path / "driver", tmp_path / "source", tmp_path / "outside"
    source.write_text("the library")
    outside.mkdir()
    (outside / "file").write_text("not ours")
    (folder / "c").mkdir(parents=True)
    (folder / "a").symlink_to(outside / "file")
    (folder / "b").symlink_to(outside)
    inode, wanted = folder.stat().st_ino, {"a": str(source), "c": "a"}

    node_boot.fill(str(folder), wanted)

    assert (outside / "file").read_text() == "not ours"
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"a": "the library", "c": "the library"}
    assert not os.path.samefile(folder / "a", source)
    assert folder.stat().st_ino == inode
    assert node_boot.outdated(str(folder), wanted) == []
