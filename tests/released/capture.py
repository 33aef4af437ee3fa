"""Stores what this tree leaves behind, in a folder named after its version.

Run it once, as root, when a version is released: python -m tests.released.capture
"""

import json
import shutil

import yaml

from lab import Lab
from lab.common import REPOSITORY
from tests.lab.conftest import NODE
from tests.lab.harness import Ansible
from tests.released import declared_site, site, watched_site


def read_containers(lab):
    return {vmid: site.read_files(container) for vmid, container in lab["pve1"].containers.items()}


def capture_site():
    with Lab([NODE], pct_delay=0) as lab:
        for number in (1, 2):
            site.write_sources(lab.folder, number)
            Ansible(lab)("redeploy.yml", cwd=lab.folder, **site.VARIABLES).passed()
        return {"containers.json": read_containers(lab)}


def capture_watched_site():
    with Lab([NODE], pct_delay=0) as lab, watched_site.Webhook(lab.folder / "state.json") as webhook:
        watched_site.build(Ansible(lab), lab["pve1"], lab.folder, webhook)
        return {"watched.json": read_containers(lab), "webhook.json": webhook.describe()}


def capture_declared_site():
    with Lab([declared_site.NODE], pct_delay=0) as lab:
        return {"declared.json": declared_site.build(Ansible(lab), lab["pve1"], lab.folder)}


def main():
    version = yaml.safe_load((REPOSITORY / "galaxy.yml").read_text())["version"]
    folder = REPOSITORY / "tests/released" / version
    folder.mkdir()
    shutil.copy(REPOSITORY / "docs/report.schema.json", folder)
    for name, content in {**capture_site(), **capture_watched_site(), **capture_declared_site()}.items():
        (folder / name).write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    main()
