from tests.lab.conftest import ansible, lab, module, node, standard_lab  # noqa: F401
