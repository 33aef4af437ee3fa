"""Single files at fixed paths, and the copies of them that rollback needs."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterable, Sequence
from shlex import quote

from .._core.failure import GpuOpsError
from .._core.wire import Upload
from .._jobs.deployment import PlacedFile
from .._jobs.launch import Context
from .._jobs.store import JobStore
from .._target.container import Container
from .upload import unpack

_DESCRIPTION = re.compile(r"([0-9a-f]{64}) +-\n([0-7]{1,4}) ([0-9]+:[0-9]+)\n")


def _draft(dest: str) -> str:
    """Beside its destination, so that the rename cannot cross file systems or run out of space."""
    folder, name = posixpath.split(dest)
    return quote(posixpath.join(folder, f".{name[:200]}.gpuops-new"))


def _folders_above(dest: str) -> list[str]:
    """From / down."""
    parts = dest.split("/")
    return ["/".join(parts[:depth]) or "/" for depth in range(1, len(parts))]


class Files:
    def __init__(self, container: Container, store: JobStore) -> None:
        self._container = container
        self._store = store
        self._copies = f"{store.folder}/files"
        self._make_copies_folder = f"{store.make_folder}; mkdir -p -m 700 {self._copies}"
        self.mirror = f"{store.folder}/staged"

    def _do(self, script: str, what: str) -> str:
        return self._container.shell.write(script, what, self._container.settings.deploy.transfer_timeout)

    def on_disk(self, dests: Iterable[str]) -> dict[str, PlacedFile]:
        found = {}
        for dest in dests:
            path = quote(dest)
            script = f"""if [ -f {path} ]; then sha256sum <{path}; stat -L -c '%a %u:%g' {path}
                elif [ -e {path} ]; then echo other; fi"""
            text = self._do(script, f"reading {dest}")
            described = _DESCRIPTION.fullmatch(text)
            if described:
                found[dest] = PlacedFile(dest, described[1], described[2].zfill(4), described[3])
            elif text:
                raise GpuOpsError("write_failed", f"{dest} exists and is not a file", "Give dest the file's own path.")
        return found

    def lacking(self, files: Iterable[PlacedFile]) -> set[str]:
        have = self._do(f"[ ! -d {self._copies} ] || ls {self._copies}", "listing the kept files").split()
        return {each.sha256 for each in files} - set(have)

    def keep_copies(self, files: Iterable[PlacedFile]) -> None:
        """Of files as they are on disk now."""
        for each in files:
            copy = f"{self._copies}/{each.sha256}"
            script = f"""{self._make_copies_folder}
                [ -e {copy} ] || {{ cp {quote(each.dest)} {copy}.new; {self._verify(copy + ".new", each)}
                mv {copy}.new {copy}; }}"""
            self._do(script, f"keeping a copy of {each.dest}")

    def receive(self, upload: Upload) -> None:
        incoming = f"{self._store.folder}/incoming"
        self._do(self._make_copies_folder, f"making {self._copies}")
        try:
            self._do(f"mv -f {unpack(self._container, upload, incoming)}/* {self._copies}/", "storing the files")
        finally:
            if self._container.shell.usable:
                self._do(f"rm -rf {incoming}", "clearing leftovers")

    @staticmethod
    def _verify(quoted_path: str, file: PlacedFile) -> str:
        return f'[ "$(sha256sum <{quoted_path})" = "{file.sha256}  -" ] || {{ echo wrong checksum; exit 1; }}'

    def _copy_script(self, file: PlacedFile, quoted_path: str) -> str:
        return f"""rm -f {quoted_path}; (umask 077; set -C; cat {self._copies}/{file.sha256} >{quoted_path})
            {self._verify(quoted_path, file)}
            chown -h {quote(file.owner)} {quoted_path}; chmod {file.mode} {quoted_path}"""

    def prepare(self, files: Iterable[PlacedFile]) -> None:
        """Folders that have to be made belong to the file's owner, whose job may want to write there."""
        for each in files:
            parents = [quote(folder) for folder in _folders_above(each.dest)[1:]]
            lines = [f"[ -d {path} ] || {{ mkdir {path}; chown {quote(each.owner)} {path}; }}" for path in parents]
            self._do("\n".join([*lines, self._copy_script(each, _draft(each.dest))]), f"staging {each.dest}")

    def place(self, files: Sequence[PlacedFile]) -> None:
        """Call `prepare` first."""
        if files:
            self._do("\n".join(f"mv -fT {_draft(each.dest)} {quote(each.dest)}" for each in files), "placing the files")

    def mirrored(self, files: Sequence[PlacedFile], context: Context) -> Context:
        """Makes a view in which these files are in place and the rest is links, and leads the commands there."""
        folders = sorted({folder for each in files for folder in _folders_above(each.dest)})
        pairs = [(quote(folder.rstrip("/") + "/"), quote(self.mirror + folder)) for folder in folders]
        lines = [f"rm -rf {self.mirror}", *(f"mkdir -p -m 700 {copy}" for _real, copy in pairs)]
        lines += [self._copy_script(each, quote(self.mirror + each.dest)) for each in files]
        for real, copy in reversed(pairs):
            # Python imports from where a linked script really is, so scripts are copied.
            lines.append(
                f"""cp -nPp {real}*.py {copy} 2>/dev/null || :; ln -s {real}* {real}.[!.]* {copy} 2>/dev/null || :
                rm -f {copy}/__pycache__ {copy}/'*' {copy}/'.[!.]*'
                chown --reference={real} {copy}; chmod --reference={real} {copy}"""
            )
        self._do("\n".join(lines), "staging the files for the check")
        moved = [each.dest if each.dest.count("/") == 1 else posixpath.dirname(each.dest) for each in files]
        return context._replace(
            redirects={**{path: self.mirror + path for path in moved}, **context.redirects},
            workdir=self.mirror + context.workdir if context.workdir in folders else context.workdir,
        )

    def clear_leftovers(self, dests: Iterable[str]) -> None:
        paths = [self.mirror, f"{self._store.folder}/incoming", f"{self._store.folder}/*.new", f"{self._copies}/*.new"]
        if self._container.shell.usable:
            self._do(f"rm -rf {' '.join([*paths, *map(_draft, dests)])} 2>/dev/null || :", "clearing leftovers")

    def drop_copies_except(self, needed: Collection[str]) -> None:
        wanted = "|".join(needed) or "none"
        self._do(f'for f in {self._copies}/*; do case ${{f##*/}} in {wanted}) ;; *) rm -f "$f";; esac; done', "pruning")
