# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  containers:
    description: >-
      The node's containers, as VMIDs, names, or mappings with C(vmid) and overrides. A list, one item, or items
      between commas.
    type: raw
  only:
    description: Narrows the containers for one run, by VMID or name. Nodes without a match are skipped.
    type: raw
  devices:
    description: >-
      Only these GPUs of a shared container, as indexes or UUIDs that C(nvidia-smi -L) prints in the container.
    type: raw
  probe_timeout:
    description: Seconds that C(pct), C(nvidia-smi) or C(systemctl) may take to answer. The default is C(30).
    type: raw
  operator:
    description: >-
      Who is at work, for locks, records and the node's journal. By default the user and host name of the controller.
    type: str
  sealed:
    description: Set by the action plugin, which moves the options that may hold secrets into it. Do not set it.
    type: str
notes:
  - Runs on the Proxmox node, as root. One call handles all of the node's containers side by side.
  - Each option that is about one container can be overridden in that container's mapping, by option or variable name.
requirements:
  - Python 3.9 or later on the node
"""

    LOCKING = r"""
options:
  lock_timeout:
    description: Seconds to wait while another run is at work on the container. The default is C(180).
    type: raw
  token:
    description: >-
      Names a sequence of calls. The reset leaves it on the node, and later calls fail as C(superseded) if another
      reset has replaced it.
    type: raw
"""

    STACKS = r"""
options:
  stacks:
    description: >-
      Capture Python stacks with py-spy, where it is installed, for at most 10 seconds. The default is C(false).
    type: raw
"""

    VERDICT = r"""
options:
  max_used_mib:
    description: MiB that a GPU may show while no job holds it. It never excuses a surviving job. The default is C(0).
    type: raw
  count:
    description: >-
      The fewest GPUs that the container must see. By default, exactly those its config passes through, and at least
      one.
    type: raw
  settle:
    description: Seconds for which the GPUs must stay free. The default is C(0).
    type: raw
  holders_only:
    description: >-
      Where a GPU does not report its used memory (MIG, unified memory), judge by its holders alone. The default is
      C(false).
    type: raw
"""

    VICTIMS = r"""
options:
  scope:
    description: >-
      C(gpu) stops the jobs that hold GPU memory. C(python) adds every Python interpreter. The default is C(gpu).
    type: raw
  match:
    description: Regular expressions. A process whose command line matches one is stopped too, with its job.
    type: raw
  protect:
    description: >-
      Regular expressions. A process whose command line or title matches one is never signalled, nor are its workers.
    type: raw
  grace:
    description: Seconds between TERM and KILL. 0 sends KILL at once. The default is C(30).
    type: raw
  timeout:
    description: Seconds to wait after the KILL for processes to go and memory to be released. The default is C(120).
    type: raw
  force:
    description: >-
      Stop the job even if the GPUs cannot be read or are unhealthy. The verdict still needs a clean reading. The
      default is C(false).
    type: raw
"""

    SOURCES = r"""
options:
  src:
    description: A folder on the controller. A relative path starts where C(ansible-playbook) was run.
    type: raw
  dest:
    description: The folder in the container that gets C(releases/), C(shared/) and C(current).
    type: raw
  files:
    description: >-
      Single files, each with C(src), C(dest), and optionally C(mode) (in quotes) and C(owner) (C(user) or
      C(user:group)).
    type: raw
  shared:
    description: Paths in the release that link to C(shared/), for checkpoints, data and logs. They are not shipped.
    type: raw
  exclude:
    description: >-
      Glob patterns to leave out. One with a slash starts at the top of the source, one without fits at any depth.
    type: raw
  max_mib:
    description: The largest source, or single file, that is sent. The default is C(200).
    type: raw
  check:
    description: >-
      A command to run in the staged code while the old run is still alive. A string is shell code, a list is argv.
    type: raw
  check_timeout:
    description: Seconds that the check may take. The default is C(120).
    type: raw
  transfer_timeout:
    description: Seconds that pushing, checking or unpacking an archive may each take. The default is C(600).
    type: raw
  keep:
    description: How many releases to keep. The current and the previous one always stay. The default is C(5).
    type: raw
"""

    JOB = r"""
options:
  job_name:
    description: >-
      Names the unit, the records and the log folder. Colleagues in one container each use their own. The default is
      C(train).
    type: raw
  command:
    description: The job. A string is shell code, a list is argv. Unset, the recorded command stays.
    type: raw
  extra_args:
    description: Arguments appended to the command for this start only, such as C(--resume).
    type: raw
  venv:
    description: A virtual environment in the container, whose C(bin) leads the PATH.
    type: raw
  chdir:
    description: >-
      The working folder. By default the release, or else the folder of the first single file, or else the user's
      home.
    type: raw
  env:
    description: Environment variables, as a mapping. They stay out of output, command lines and world-readable files.
    type: raw
  user:
    description: The user in the container that check, smoke test and job run as. The default is C(root).
    type: raw
  smoke:
    description: >-
      A short command that may use the GPUs. It runs after the reset, and the GPUs must be free again after it.
    type: raw
  smoke_timeout:
    description: Seconds that the smoke test may take. The default is C(120).
    type: raw
  wait:
    description: >-
      Whether to prove that the job has started. If not, it is reported as unverified. The default is C(true).
    type: raw
  start_timeout:
    description: Seconds within which the job must hold GPU memory. The default is C(300).
    type: raw
  gpus:
    description: On how many GPUs the job must hold memory. The default is C(1).
    type: raw
  ready:
    description: A regular expression that a line of the log must match before the job counts as started.
    type: raw
  job_settle:
    description: Seconds for which the job must then stay up. The default is C(10).
    type: raw
  address:
    description: The container's address for the other ranks of a job that spans nodes. By default its own IPv4 address.
    type: raw
  deployment:
    description: >-
      The recorded deployment to use, as its number, or six or more characters of its release id or git revision. Also
      C(current) or C(previous). It takes the place of the sources and of the job's settings.
    type: raw
"""
