"""A file that another run or a log rotation removes at the moment of a read causes no failure."""

from tests.lab.watching import log_path, look, start_job

INTENT = "/var/lib/gpuops/train/replacement.json"


def interfere_once(container, program, path, before, after=":"):
    """Runs commands around the real program, the first time that it is given the path."""
    script = f"""#!/bin/sh
        for last; do :; done
        [ "$last" = {path} ] && mkdir /tmp/interfered 2>/dev/null || exec /usr/bin/{program} "$@"
        {before}; /usr/bin/{program} "$@"; status=$?; {after}; exit $status
    """
    container.write(f"/usr/local/bin/{program}", script, 0o755)


def test_a_record_that_a_reset_removes_during_the_read_is_no_failure(module, node):
    start_job(module, node[200])
    interfere_once(node[200], "cat", INTENT, f"rm {INTENT}")

    assert look(module)["state"] == "progressing"
    node[200].run("test -e /tmp/interfered")


def test_a_log_that_is_rotated_during_the_read_is_no_failure(module, node):
    start_job(module, node[200])
    log = node[200].run(f"readlink -e {log_path()}").stdout.strip()
    interfere_once(node[200], "stat", log, f"mv {log} {log}.1", f"echo rotated >{log}")

    done = module("pct_logs").passed()

    assert done.container()["logs"][0]["lines"] == ["rotated"]


def test_a_record_that_stays_unreadable_is_a_failure(module, node):
    start_job(module, node[200])
    node[200].run(f"rm {INTENT} && mkdir {INTENT}")

    assert "Is a directory" in module("pct_job").failed("read_failed").failures[0]["seen"]
