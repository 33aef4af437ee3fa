import json

import jsonschema
import pytest

from tests.lab.conftest import ansible, lab, module, node, standard_lab  # noqa: F401
from tests.released import site


@pytest.fixture
def play(ansible, release, tmp_path):  # noqa: F811
    """Runs a playbook, which must keep the secret and write a report that a reader of the release's reports accepts."""
    schema = jsonschema.Draft202012Validator(release.read("report.schema.json"))

    def run(playbook, **variables):
        done = ansible(playbook, cwd=tmp_path, **variables)
        if release.has(playbook) and playbook != "attach.yml":  # whose verdict the schema of 1.2.0 lacked
            schema.validate(done.report)
        assert site.SECRET not in done.output + json.dumps(done.report)
        return done

    return run
