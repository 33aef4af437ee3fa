"""The bytecode that a node keeps only saves time."""

from tests.lab.harness import train

KEPT = "/run/gpuops/*.bytecode"


def test_bytecode_is_used_again_and_replaced_if_it_is_damaged(ansible, node):
    def reset():
        job = train(node[200])
        ansible("reset.yml", gpu_containers=[200]).passed()
        assert not job.alive()
        return node.run(f"stat -c '%n %i %s' {KEPT}").stdout

    assert reset() == reset()

    node.run(f"truncate -s 20 {KEPT}")

    assert " 20\n" not in reset()
