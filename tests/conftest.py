MARKERS = (
    "core: also run by `make test-core` on the oldest and the newest ansible-core",
    "gpu: runs in a lab of one GPU, which is the machine's own under `make test-gpu` and simulated otherwise",
    "more_tools: needs what neither apt nor PyPI has, so `make test-core` runs it and `make test` does not",
    "real: runs the heavy programs in .cache/real, so only `make test-real` runs it",
    "galaxy: uses the tools in .cache/venvs/galaxy, whichever ansible-core runs the tests",
)


def pytest_addoption(parser):
    parser.addoption("--real-gpu", action="store_true", help="run the tests marked `gpu` on this machine's GPU")


def pytest_configure(config):
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)


def pytest_report_header():
    from ansible.release import __version__

    return f"ansible-core: {__version__}"
