"""The paths that releases share: makes them, and says what a change to them means for the job."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from .._core.manifest import lies_in
from .._jobs.deployment import Release
from .._jobs.launch import Account
from .._linux.script import Script, ShellFunction, in_turn, program
from .._target.container import Container
from .file_scripts import MAKE_OWNED_FOLDERS

_MAKE_SHARED = ShellFunction(
    r"""
    make_shared() (
      path=$1
      shift
      [ -e "$path" ] || [ -L "$path" ] || make_owned_folders "$@"
    )""",
    MAKE_OWNED_FOLDERS,
)

# The run of a former user lives until the stop and may be put back, so that user's group can still enter.
_MAKE_PRIVATE_TOP = ShellFunction(r"""
    make_private_top() (
      top=$1 uid=$2
      [ -e "$top" ] || [ -L "$top" ] || mkdir -m 700 "$top"
      [ ! -L "$top" ] && [ "$uid" != 0 ] || exit 0
      former=$(stat -c %u "$top")
      [ "$former" != "$uid" ] || exit 0
      chown "$uid" "$top" 2>/dev/null || exit 0
      [ "$former" = 0 ] || ! group=$(id -g "$former") || { chgrp "$group" "$top"; chmod g+x "$top"; }
    )""")

_IS_ROOTS_FOLDER = ShellFunction(r"""
    is_roots_folder() {
      [ "$(stat -c '%F %u' "$1" 2>/dev/null)" = "directory 0" ]
    }""")

_HOLDS_FILES = ShellFunction(r"""
    holds_files() {
      [ -n "$(find -H "$1" -type f -print -quit 2>/dev/null)" ]
    }""")

_IS_DANGLING = ShellFunction(r"""
    is_dangling() {
      [ -L "$1" ] && [ ! -e "$1" ]
    }""")

# It asks through a descriptor, since the folder above is handed to a new user only later.
_IS_CLOSED_TO = ShellFunction(r"""
    is_closed_to() {
      { [ -d "$2" ] || [ -f "$2" ]; } && ! chroot --userspec="$1" / test -w /proc/self/fd/3 3<"$2"
    }""")


class SharedPaths:
    """The shared paths of the wanted release, beside those of the release that was current."""

    def __init__(
        self, container: Container, dest: str, account: Account, paths: Sequence[str], former_paths: Sequence[str]
    ) -> None:
        self._container = container
        self._top = f"{dest}/shared"
        self._account = account
        self._paths = paths
        self._former_paths = former_paths
        self._new = [path for path in paths if path not in former_paths]

    def _is_true(self, test: Script) -> bool:
        seconds = self._container.settings.deploy.transfer_timeout
        return not self._container.shell.run(test, "looking at the shared paths", seconds).status

    def _is_mere_parent(self, path: str) -> bool:
        """Whether it is a folder of root's that was only made on the way to a former shared path."""
        widened = path in self._new and any(lies_in(former, [path]) for former in self._former_paths)
        return widened and self._is_true(_IS_ROOTS_FOLDER(f"{self._top}/{path}"))

    def _folders(self) -> list[str]:
        """Lists the shared paths apart from those that gpu_deploy_files fills, such as .env."""
        files = {spec.dest for spec in self._container.settings.deploy.files}
        return [path for path in self._paths if f"{self._top}/{path}" not in files]

    def make(self) -> None:
        """Makes the missing paths, owned by the job's user. An existing one is kept: it may be a file or a link."""
        steps = [_MAKE_PRIVATE_TOP(self._top, self._account.uid)]
        for path in self._folders():
            parts, owner = path.split("/"), self._account.owner
            folders = ["/".join([self._top, *parts[: depth + 1]]) for depth in range(len(parts))]
            steps.append(_MAKE_SHARED(folders[-1], owner, *folders))
            if self._is_mere_parent(path):
                steps.append(program("chown", "-h", owner, folders[-1]))
        if self._paths or any(lies_in(spec.dest, [self._top]) for spec in self._container.settings.deploy.files):
            self._container.shell.write(in_turn(steps), "making the shared folders")

    def warnings(self, former: Release | None, in_source: Collection[str], new_user: bool) -> Iterator[str]:
        """Names each path at which the job will miss files that it had, or will not be able to write."""
        for path in self._paths:
            shared = f"{self._top}/{path}"
            if self._is_true(_IS_DANGLING(shared)):
                yield f"The shared path {shared} is a link that leads nowhere."
            elif (path in self._new or new_user) and self._is_closed(path):
                fix = program("chown", "-RH", self._account.owner, shared)
                yield f"{self._account.name} cannot write to {shared}. If the job needs to, run there: {fix}"
        for path in self._new:
            yield from self._left_behind(path, former, path in in_source) if path in self._folders() else ()
        for path in self._former_paths:
            if not lies_in(path, self._paths) and self._is_true(_HOLDS_FILES(f"{self._top}/{path}")):
                yield f"{path} is no longer shared. What the job had there stays behind in {self._top}/{path}."

    def _is_closed(self, path: str) -> bool:
        test = _IS_CLOSED_TO(self._account.name, f"{self._top}/{path}")
        return self._is_true(test) and not self._is_mere_parent(path)

    def _left_behind(self, path: str, former: Release | None, in_source: bool) -> Iterator[str]:
        shared, old = f"{self._top}/{path}", f"{former.path}/{path}" if former else None
        if old and self._is_true(_HOLDS_FILES(old)) and not self._is_true(program("test", old, "-ef", shared)):
            fix = f"{program('mkdir', '-p', shared)} && {program('cp', '-anT', old, shared)}"
            yield f"{path} now leads to {shared}, without what the job had in {old}. To bring that along: {fix}"
        elif in_source and not self._is_true(_HOLDS_FILES(shared)):
            yield f"{shared} is empty: what the source has at {path} is not shipped, since that path is shared."
