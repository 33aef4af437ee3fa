"""A stand-in for Proxmox's `pct`, with the real one's slow start, messages, exit codes and traps."""

from __future__ import annotations

import json
import os
import re
import signal
import sys
import time
from typing import Any, NoReturn

from . import boot, pve, state
from .ctconfig import Config

LOCALES = ("C", "POSIX", "C.UTF-8", "C.utf8")
DEVICE_KEYS = tuple(f"dev{number}" for number in range(256))
MOUNT_KEYS = tuple(f"mp{number}" for number in range(256))
OTHER_KEYS = ("cores", "hookscript", "hostname", "memory", "onboot", "swap", "tags")
# Command -> usage, number of arguments, options.
COMMANDS = {
    "config": ("<vmid> [OPTIONS]", 1, ("current",)),
    "exec": ("<vmid> [<extra-args>] [OPTIONS]", 1, ("keep-env",)),
    "list": ("", 0, ()),
    "push": ("<vmid> <file> <destination> [OPTIONS]", 3, ("user", "group", "perms")),
    "reboot": ("<vmid> [OPTIONS]", 1, ("timeout",)),
    "set": ("<vmid> [OPTIONS]", 1, (*DEVICE_KEYS, *MOUNT_KEYS, *OTHER_KEYS, "delete", "digest", "revert")),
    "shutdown": ("<vmid> [OPTIONS]", 1, ("forceStop", "timeout")),
    "start": ("<vmid> [OPTIONS]", 1, ()),
    "status": ("<vmid> [OPTIONS]", 1, ("verbose",)),
    "stop": ("<vmid> [OPTIONS]", 1, ()),
    "unlock": ("<vmid>", 1, ()),
}
BOOLEAN_OPTIONS = ("current", "forceStop", "keep-env", "verbose")
BOOLEANS = {**dict.fromkeys(("1", "on", "yes", "true"), "1"), **dict.fromkeys(("0", "off", "no", "false"), "0")}
SHORTAGES = {"pids": "Resource temporarily unavailable", "memory": "Cannot allocate memory"}


def main() -> int:
    environment = _environment()
    words = _decode(sys.argv[1:], environment)
    state.log_call("pct", json.dumps(words))
    with open(f"{state.FOLDER}/pct_delay") as delay:
        time.sleep(max(float(delay.read()) - time.process_time(), 0))
    try:
        if os.geteuid():
            lines = [f"ipcc_send_rec[{number}] failed: Unknown error -1" for number in (1, 2, 3)]
            raise pve.Die("\n".join([*lines, "Unable to load access control list: Unknown error -1"]))
        return _dispatch(words, environment)
    except pve.Die as error:
        print(error, file=sys.stderr)
        return error.status


def _dispatch(words: list[str], environment: dict[str, str]) -> int:
    if not words or words[0] not in COMMANDS:
        problem = f"unknown command 'pct {words[0]}'" if words else "no command specified"
        raise pve.Die(f"ERROR: {problem}\nUSAGE: pct <COMMAND> [ARGS] [OPTIONS]")
    command = words[0]
    arguments, options = _parse(command, words[1:])
    faults = {**state.faults("node"), **(state.faults(arguments[0]) if arguments else {})}
    if faults.get("pct_hang"):
        state.hang()
    if command == "list":
        return _list()
    vmid, *rest = arguments
    if command == "push":
        from .pct_push import push  # its imports would slow every other command

        return push(vmid, rest[0], rest[1], options, faults)
    config = Config(vmid)
    if command == "exec":
        _exec(vmid, rest, options.get("keep-env") != "0", environment, faults)
    if command in ("start", "stop", "shutdown", "reboot"):
        return _switch(command, vmid, options)
    if command == "set":
        from .pct_set import set_options  # as for push

        return set_options(vmid, options)
    if command == "unlock":
        pve.lock(vmid)
        config = Config(vmid)
        config.live.keys.pop("lock", None)
        config.save()
        return 0
    if command == "config":
        rows = _config(config, current=options.get("current") == "1")
    else:
        rows = _status(vmid, config.live.keys, options.get("verbose") == "1")
    for key, value in rows:
        print(f"{key}: {value}")
    return 0


def _environment() -> dict[str, str]:
    """The caller's variables, without the LC_CTYPE that Python adds in the C locale."""
    with open("/proc/self/environ", "rb") as file:
        pairs = [os.fsdecode(pair).partition("=") for pair in file.read().split(b"\0")]
    return {name: value for name, _, value in pairs if name}


def _decode(words: list[str], environment: dict[str, str]) -> list[str]:
    """Decode with the locale, as Perl does: what does not fit becomes U+FFFD."""
    locale = environment.get("LC_ALL") or environment.get("LC_CTYPE") or environment.get("LANG") or "C"
    if locale not in LOCALES:
        print(
            "perl: warning: Setting locale failed.\nperl: warning: Please check that your locale settings:\n"
            f'\tLANGUAGE = (unset),\n\tLC_ALL = (unset),\n\tLANG = "{locale}"\n'
            "    are supported and installed on your system.",
            file=sys.stderr,
        )
    encoding = "utf-8" if locale in LOCALES and "." in locale else "ascii"
    return [os.fsencode(word).decode(encoding, "replace") for word in words]


def _parse(command: str, words: list[str]) -> tuple[list[str], dict[str, str]]:
    """Options are picked up anywhere before `--`, and a bare one takes the next word."""
    usage, count, known = COMMANDS[command]

    def refuse(message: str) -> NoReturn:
        raise pve.Die(f"{message}\npct {command} {usage}")

    arguments, options = [], {}
    while words:
        word = words.pop(0)
        if word == "--":
            arguments += words
            break
        if not word.startswith("-") or word == "-":
            arguments.append(word)
            continue
        name, equals, value = word.lstrip("-").partition("=")
        if name not in known:
            refuse(f"Unknown option: {name}\n400 unable to parse option")
        if not equals:
            value = words.pop(0) if words and not words[0].startswith("-") else "1"
        if name in BOOLEAN_OPTIONS:
            if value.lower() not in BOOLEANS:
                refuse(f"400 Parameter verification failed.\n{name}: type check ('boolean') failed - got '{value}'")
            value = BOOLEANS[value.lower()]
        options[name] = value
    if len(arguments) < count:
        refuse("400 not enough arguments")
    if len(arguments) > count and command != "exec":
        refuse("400 too many arguments")
    if count and not re.fullmatch("[1-9][0-9]{2,8}", arguments[0]):
        refuse("400 Parameter verification failed.\nvmid: invalid format - value does not look like a valid VM ID\n")
    return arguments, options


def _exec(vmid: str, argv: list[str], keep: bool, environment: dict[str, str], faults: dict[str, Any]) -> NoReturn:
    if not pve.running(vmid):
        raise pve.Die(f"container '{vmid}' not running!")
    if not argv:
        raise pve.Die("missing command at /usr/share/perl5/PVE/CLI/pct.pm line 1.")
    pve.check_taint()
    if "attach" in faults:
        reason = f"{SHORTAGES[faults['attach']]} - Failed to clone attached process"
        raise pve.Die(f"lxc-attach: {vmid}: ../src/lxc/attach.c: lxc_attach: 1616 {reason}", 1)
    kept = {name: value for name, value in environment.items() if name not in ("SSL_CERT_FILE", "SSL_CERT_DIR")}
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would pass that on
        signal.signal(number, signal.SIG_DFL)
    attach = ["lxc-attach", "-n", vmid, "--keep-env" if keep else "--clear-env", "--", *argv]
    os.execve("/usr/bin/lxc-attach", [word.encode() for word in attach], {**kept, "PATH": pve.PATH})


def _list() -> int:
    rows = []
    for vmid in pve.vmids():
        config = Config(vmid).live.keys
        rows.append((vmid, _state(vmid), config.get("lock", ""), config.get("hostname", f"CT{vmid}")))
    for row in [("VMID", "Status", "Lock", "Name"), *rows] if rows else []:
        print("{:<10} {:<10} {:<12} {:<20}".format(*row))
    return 0


def _state(vmid: str) -> str:
    return "running" if pve.running(vmid) else "stopped"


def _status(vmid: str, config: dict[str, str], verbose: bool) -> list[tuple[str, str]]:
    status = {"status": _state(vmid)}
    if verbose:
        counters = ("disk", "diskread", "diskwrite", "maxdisk", "maxmem", "maxswap", "mem", "netin", "netout", "swap")
        status.update(dict.fromkeys((*counters, "uptime"), "0"))
        status.update(cpus=config.get("cores", "1"), name=config.get("hostname", f"CT{vmid}"), type="lxc", vmid=vmid)
        status.update({key: config[key] for key in ("lock", "tags") if key in config})
        if pve.running(vmid):
            status["pid"] = str(pve.init_pid(vmid))
    return sorted(status.items())


def _config(config: Config, current: bool) -> list[tuple[str, str]]:
    if not current:
        config.apply_pending()
    described = {"description": "".join(f"{line}%0A" for line in config.description)} if config.description else {}
    return sorted({**config.live.keys, **described}.items()) + config.live.raw


def _switch(command: str, vmid: str, options: dict[str, str]) -> int:
    if pve.running(vmid) == (command == "start"):
        kind = "VM" if command == "reboot" else "CT"
        raise pve.Die(f"{kind} {vmid} {'already' if command == 'start' else 'not'} running")
    pve.lock(vmid)
    if command != "reboot":  # which stops a locked container too, and then cannot start it
        Config(vmid).refuse_if_locked()
    if command in ("shutdown", "reboot"):
        pve.lxc("lxc-stop", "-n", vmid, "--nokill", "--timeout", options.get("timeout", "60"))
        if command == "shutdown" and pve.running(vmid) and options.get("forceStop") != "1":
            raise pve.Die("container did not stop")
    if command != "start":
        _stop(vmid)
    return boot.start(vmid) if command in ("start", "reboot") else 0


def _stop(vmid: str) -> None:
    """Kill the container, wait until its cgroups are gone so that it can start again, and apply what is pending."""
    if pve.running(vmid):
        pve.lxc("lxc-stop", "-n", vmid, "--kill")
    deadline = time.monotonic() + pve.LOCK_WAIT
    while os.path.exists(f"/sys/fs/cgroup/lxc.monitor/{vmid}") and time.monotonic() < deadline:
        time.sleep(0.01)
    Config(vmid).save_pending_as_live()
