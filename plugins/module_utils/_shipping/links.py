"""Links in a source that lead out of it, and so to nothing that is shipped."""

from __future__ import annotations

import posixpath

from .._core.failure import GpuOpsError
from .._core.manifest import Manifest, SourceTree
from .._core.text import some_of
from .._jobs.deployment import Release
from .._linux.script import ShellFunction
from .._target.container import Container

_WHICH_EXIST = ShellFunction(r"""
    which_exist() (
      for path; do
        if [ -e "$path" ]; then echo yes; else echo no; fi
      done
    )""")


def require_link_targets(container: Container, release: Release, tree: SourceTree, former: Manifest) -> None:
    """Fails for a link that works on the controller and would not in the container. Notes other links that leave."""
    targets = {name: tree["manifest"][name].removeprefix("l:") for name in tree["outward_links"]}
    if not targets:
        return
    paths = [posixpath.normpath(posixpath.join(release.path, name, "..", target)) for name, target in targets.items()]
    answers = container.shell.read(_WHICH_EXIST(*paths), "following the source's links").split()
    single_files = {spec.dest for spec in container.settings.deploy.files}
    broken, dangling, new = [], [], []
    for name, path, answer in zip(targets, paths, answers):
        shown = f"{name} -> {targets[name]}"
        if answer == "yes" or path in single_files:
            if former.get(name) != tree["manifest"][name]:
                new.append(shown)
        elif tree["outward_links"][name]:
            broken.append(shown)
        else:
            dangling.append(shown)
    if broken:
        raise GpuOpsError(
            "bad_source",
            f"a link leaves the source, and the container lacks what it leads to: {some_of(broken)}",
            "Deploy a folder that holds both, put the target in the container, or list the link in gpu_deploy_exclude.",
        )
    if dangling:
        container.outcome.note(f"A link leaves the source and leads nowhere: {some_of(dangling)}.")
    if new:
        container.outcome.note(f"A link leaves the source, and leads to the container's own files: {some_of(new)}.")
