# GNU General Public License v3.0+ (see LICENSE)
# Written by scripts/generate.py. Edit plugins/module_utils/_core/variables instead.

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  containers:
    description: The node's containers, as VMIDs, names, or mappings with C(vmid) and overrides. A list,
      one item, or items between commas.
    type: raw
  only:
    description: Narrows the containers for one run, by VMID or name. Nodes without a match are skipped.
    type: list
    elements: str
  devices:
    description: Only these GPUs of a shared container, as indexes or UUIDs that C(nvidia-smi -L) prints
      in the container.
    type: list
    elements: str
  probe_timeout:
    description: How long C(pct), C(nvidia-smi) or C(systemctl) may take to answer. In seconds, or as
      C(90s), C(15m), C(72h) or C(3d).
    type: str
    default: '30'
  operator:
    description: Who is at work, for locks, records and the node's journal. By default the user and host
      name of the controller.
    type: str
  sealed:
    description: Set by the action plugin, which moves the other options into it to hide them. Do not
      set it.
    type: str
notes:
  - Runs on the Proxmox node, as root. One call handles all of the node's containers side by side.
  - Each option that is about one container can be overridden in that container's mapping, by option or
    variable name.
  - A list may also be given as one item, or as items between commas.
requirements:
  - Python 3.9 or later on the node
"""

    LOCKING = r"""
options:
  lock_timeout:
    description: How long to wait while another run is at work on the container. In seconds, or as C(90s),
      C(15m), C(72h) or C(3d).
    type: str
    default: '180'
  token:
    description: Names a sequence of calls. The reset leaves it on the node, and later calls fail as C(superseded)
      if another reset has replaced it.
    type: str
"""

    STACKS = r"""
options:
  stacks:
    description: Capture Python stacks with py-spy, where it is installed, for at most 10 seconds.
    type: bool
    default: false
"""

    VERDICT = r"""
options:
  max_used_mib:
    description: MiB that a GPU may show while no job holds it. It never excuses a surviving job.
    type: int
    default: 0
  count:
    description: The fewest GPUs that the container must see. By default, exactly those its config passes
      through, and at least one.
    type: int
  settle:
    description: For how long the GPUs must stay free. In seconds, or as C(90s), C(15m), C(72h) or C(3d).
    type: str
    default: '0'
  holders_only:
    description: Where a GPU does not report its used memory (MIG, unified memory), judge by its holders
      alone.
    type: bool
    default: false
  cuda:
    description: Whether the job's user must be able to start CUDA before an old run is stopped. Turn
      it off for a job that reaches the GPUs in some other way, such as through Docker's daemon.
    type: bool
    default: true
    version_added: 1.1.0
"""

    VICTIMS = r"""
options:
  scope:
    description: C(gpu) stops the jobs that hold GPU memory. C(python) adds every Python interpreter.
      C(job) stops only the job C(gpu_job_name), and lets others keep the GPU.
    type: str
    choices:
      - gpu
      - python
      - job
    default: gpu
  match:
    description: Regular expressions. A process whose command line matches one is stopped too, with its
      job.
    type: list
    elements: str
  protect:
    description: Regular expressions. A process whose command line or title matches one is never signalled,
      nor are its workers.
    type: list
    elements: str
  spare:
    description: Regular expressions, for a web UI or a queue that launches jobs. A process whose command
      line or title matches one stays, and so do its other children, while its GPU jobs go.
    type: list
    elements: str
    version_added: 1.1.0
  signal:
    description: The signal on which the job saves and exits. A program that has no handler for it gets
      TERM.
    type: str
    choices:
      - TERM
      - INT
      - HUP
      - QUIT
      - USR1
      - USR2
    default: TERM
    version_added: 1.1.0
  grace:
    description: The time between that signal and KILL. 0 sends KILL at once. In seconds, or as C(90s),
      C(15m), C(72h) or C(3d).
    type: str
    default: '30'
  timeout:
    description: How long to wait after the KILL for processes to go and memory to be released. It also
      bounds the wait for a smoke test's memory. In seconds, or as C(90s), C(15m), C(72h) or C(3d).
    type: str
    default: '120'
  force:
    description: Stop the job even if the GPUs cannot be read or are unhealthy. The verdict still needs
      a clean reading.
    type: bool
    default: false
  hold_override:
    description: Stop the job even if it is under a hold, or lift someone else's hold. That is recorded.
    type: bool
    default: false
    version_added: 1.1.0
"""

    SOURCES = r"""
options:
  src:
    description: A folder on the controller. A relative path starts where C(ansible-playbook) was run.
    type: str
  dest:
    description: The folder in the container that gets C(releases/), C(shared/) and C(current).
    type: str
  files:
    description: Single files, each with C(src), C(dest), and optionally C(mode) (in quotes) and C(owner)
      (C(user) or C(user:group)).
    type: list
    elements: dict
  shared:
    description: Paths in the release that link to C(shared/), for checkpoints, data and logs. They are
      not shipped.
    type: list
    elements: str
  exclude:
    description: Patterns to leave out. Each leaves out at least what the same line in C(.gitignore) would.
    type: list
    elements: str
  max_mib:
    description: The largest source, or single file, that is sent.
    type: int
    default: 200
  build:
    description: A command to run once in each new release, before the check and as the job's user, such
      as C(uv sync). It may create C(gpu_job_venv).
    type: raw
    version_added: 1.1.0
  build_timeout:
    description: How long the build may take. In seconds, or as C(90s), C(15m), C(72h) or C(3d).
    type: str
    default: '1800'
    version_added: 1.1.0
  check:
    description: A command to run in the staged code while the old run is still alive. A string is shell
      code, a list is argv.
    type: raw
  check_timeout:
    description: How long the check may take. In seconds, or as C(90s), C(15m), C(72h) or C(3d).
    type: str
    default: '120'
  transfer_timeout:
    description: How long pushing, checking or unpacking an archive may each take. In seconds, or as C(90s),
      C(15m), C(72h) or C(3d).
    type: str
    default: '600'
  keep:
    description: How many releases to keep. The current and the previous one always stay.
    type: int
    default: 5
"""

    JOB = r"""
options:
  job_name:
    description: Names the unit, the records and the log folder. Colleagues in one container each use
      their own.
    type: str
    default: train
  command:
    description: The job. A string is shell code, run by Bash with C(pipefail). A list is argv. Unset,
      the recorded command stays.
    type: raw
  extra_args:
    description: Arguments appended to the command for this start only, such as C(--resume).
    type: raw
  resume_args:
    description: Arguments that make the job go on from its checkpoint, such as C(--resume last). They
      are recorded with the deployment, and appended whenever it is restarted or resumed. C([]) makes
      one restart begin afresh.
    type: raw
    version_added: 1.1.0
  service:
    description: Whether systemd starts the job again after a crash and at boot. A reset still stops it
      for good.
    type: bool
    default: false
    version_added: 1.1.0
  venv:
    description: A virtual environment in the container, whose C(bin) leads the PATH.
    type: str
  chdir:
    description: The working folder. By default the release, or else the folder of the first single file,
      or else the user's home.
    type: str
  env:
    description: Environment variables, as a mapping. They stay out of output, command lines and world-readable
      files.
    type: dict
  user:
    description: The user in the container that check, smoke test and job run as.
    type: str
    default: root
  smoke:
    description: A short command that may use the GPUs. It runs after the reset, and the GPUs must be
      free again after it.
    type: raw
  smoke_timeout:
    description: How long the smoke test may take. In seconds, or as C(90s), C(15m), C(72h) or C(3d).
    type: str
    default: '120'
  wait:
    description: Whether to prove that the job has started. If not, it is reported as unverified.
    type: bool
    default: true
  start_timeout:
    description: The time within which the job must hold GPU memory, be ready and answer its probe. In
      seconds, or as C(90s), C(15m), C(72h) or C(3d).
    type: str
    default: '300'
  gpus:
    description: On how many GPUs the job must hold memory. 0 suits a server that loads on its first request,
      and a job that needs no GPU.
    type: int
    default: 1
  ready:
    description: A regular expression that a line of the log must match before the job counts as started.
    type: str
  probe:
    description: A command, such as a request to a server, that must succeed before the job counts as
      started. It is run as the job is, again and again until the start timeout.
    type: raw
    version_added: 1.1.0
  job_settle:
    description: For how long the job must then stay up. In seconds, or as C(90s), C(15m), C(72h) or C(3d).
    type: str
    default: '10'
  address:
    description: The container's address for the other ranks of a job that spans nodes. By default its
      own IPv4 address.
    type: str
  deployment:
    description: The recorded deployment to use, as its number, or six or more characters of its release
      id or git revision. Also C(current), C(previous) or C(running), the one that was started last. It
      takes the place of the sources and of the job's settings.
    type: str
"""

    JOB_NAME = r"""
options:
  job_name:
    description: Names the unit, the records and the log folder. Colleagues in one container each use
      their own.
    type: str
    default: train
"""

    WATCH = r"""
options:
  watch_stall:
    description: How long a job may go without progress before it counts as stalled. Allow for its longest
      checkpoint or evaluation. In seconds, or as C(90s), C(15m), C(72h) or C(3d).
    type: str
    default: '900'
    version_added: 1.1.0
  watch_startup:
    description: How long after its start a job may be quiet, or fail its probe. By default twice C(gpu_watch_stall).
      In seconds, or as C(90s), C(15m), C(72h) or C(3d).
    type: str
    version_added: 1.1.0
  watch_progress:
    description: A regular expression for the log lines that show progress, best with their count, such
      as C(step [0-9]+). Unset, any output is progress.
    type: str
    version_added: 1.1.0
  watch_probe_timeout:
    description: How long each of the 3 tries of a job's recorded C(gpu_job_probe) may take. In seconds,
      or as C(90s), C(15m), C(72h) or C(3d).
    type: str
    default: '30'
    version_added: 1.1.0
  watch_restarts:
    description: Resumes a failed job, until this many restarts in a row have got no further. With 0,
      it is only reported.
    type: int
    default: 0
    version_added: 1.1.0
  watch_jobs:
    description: The names of the jobs to watch. By default every recorded job, or only C(gpu_job_name)
      if that is not C(train).
    type: list
    elements: str
    version_added: 1.1.0
"""

    HOLD = r"""
options:
  hold_for:
    description: For how long from now to hold the container, or its C(gpu_devices). C(0) lifts the hold.
      In seconds, or as C(90s), C(15m), C(72h) or C(3d).
    type: str
    version_added: 1.1.0
  hold_reason:
    description: What to tell whoever runs into the hold. A new hold needs one, and a renewed hold keeps
      its own.
    type: str
    version_added: 1.1.0
  hold_override:
    description: Stop the job even if it is under a hold, or lift someone else's hold. That is recorded.
    type: bool
    default: false
    version_added: 1.1.0
"""

    LOGS = r"""
options:
  logs_run:
    description: 'Whose log: C(latest), C(previous), C(all), a run''s number in the list, or the name
      of its log.'
    type: str
    default: latest
    version_added: 1.1.0
  logs_lines:
    description: How many lines of a log to show, counted from its end. At most 10000.
    type: int
    default: 40
    version_added: 1.1.0
  logs_match:
    description: A regular expression. Only the lines that match it are shown.
    type: str
    version_added: 1.1.0
  logs_dest:
    description: A folder on the controller in which to save the whole log, as C(<node>/<vmid>/<job>/<name
      of the log>).
    type: str
    version_added: 1.1.0
"""

    EXEC = r"""
options:
  exec_command:
    description: The command to run as the job would. A string is shell code, a list is argv.
    type: raw
    version_added: 1.1.0
  exec_timeout:
    description: How long the command may take. In seconds, or as C(90s), C(15m), C(72h) or C(3d).
    type: str
    default: '120'
    version_added: 1.1.0
"""
