MARKERS = (
    "core: also run by `make test` on the oldest and the newest ansible-core",
    "galaxy: uses the tools in .cache/venvs/galaxy, whichever ansible-core runs the tests",
)


def pytest_configure(config):
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)


def pytest_report_header():
    from ansible.release import __version__

    return f"ansible-core: {__version__}"
