---
# Written by scripts/generate.py. Edit plugins/plugin_utils/_settings/variables.py instead.
argument_specs:
  main:
    short_description: Check the variables that all roles of this collection share
    options:
      gpu_containers:
        description: The node's containers, as VMIDs, names, or mappings with C(vmid) and overrides. A
          list, one item, or items between commas.
        type: raw
      gpu_jobs:
        description: A mapping from each job's name to its own variables. C(gpu_job_name) chooses one,
          and a run for one never stops another. A container's mapping may have its own C(gpu_jobs) in
          place of this one.
        type: raw
        version_added: 1.2.0
      gpu_only:
        description: Narrows the containers for one run, by VMID or name. Nodes without a match are skipped.
        type: raw
      gpu_operator:
        description: Who is at work, for locks, records and the node's journal. By default the user and
          host name of the controller.
        type: str
      gpu_report_dir:
        description: A folder on the controller for the JSON and Markdown report. Unset, none is written.
        type: str
      gpu_fleet_mode:
        description: How the playbooks go through the nodes.
        type: str
        choices:
          - all
          - rolling
          - together
        default: all
      gpu_fleet_batch:
        description: Nodes per batch in C(rolling) mode, as a number or a percentage.
        type: str
        default: 1
      gpu_fleet_max_failures:
        description: How many nodes may fail in C(rolling) mode before later batches are left alone.
        type: int
        default: 0
      gpu_rollback_auto:
        description: After a failed start, put the deployment that was running back and prove it. The
          play still fails.
        type: bool
        default: false
        version_added: 1.1.0
      gpu_hook_before_stop:
        description: A file of your own tasks, run when all checks have passed and the stop comes next.
          If they fail, nothing is stopped.
        type: str
        version_added: 1.1.0
      gpu_hook_after_start:
        description: A file of your own tasks, run once a job has been started.
        type: str
        version_added: 1.1.0
      gpu_hook_on_failure:
        description: A file of your own tasks, run last on a node that has failed. C(gpu_result) says
          why.
        type: str
        version_added: 1.1.0
      gpu_unrelated_variables:
        description: Names of your own variables that would otherwise be refused as misspellings, such
          as C(gpu_job_id).
        type: raw
        version_added: 1.1.0
        default: []
      gpu_restart_deployment:
        description: 'What C(restart.yml) starts: the deployment that was switched to last, or the one
          that was started last.'
        type: str
        choices:
          - current
          - running
        default: current
        version_added: 1.1.0
      gpu_watch_notify:
        description: A webhook that is sent each change of a job's state, as JSON with a C(text) field.
          It is a secret, and stays on the controller.
        type: str
        version_added: 1.1.0
      gpu_watch_state_file:
        description: Where the controller remembers what it has posted.
        type: str
        default: ~/.local/state/gpuops/watch.json
        version_added: 1.1.0
      gpu_devices:
        description: Only these GPUs of a shared container, as indexes or UUIDs that C(nvidia-smi -L)
          prints in the container. C(auto) gives a job C(gpu_job_gpus) cards that are free.
        type: raw
        default: []
      gpu_probe_timeout:
        description: How long C(pct), C(nvidia-smi) or C(systemctl) may take to answer. In seconds, or
          as C(90s), C(15m), C(72h) or C(3d).
        type: str
        default: 30
      gpu_lock_timeout:
        description: How long to wait while another run is at work on the same job or GPUs. In seconds,
          or as C(90s), C(15m), C(72h) or C(3d).
        type: str
        default: 180
      gpu_stacks:
        description: Capture Python stacks with py-spy, where it is installed, for at most 10 seconds.
        type: bool
        default: false
      gpu_rollback_to:
        description: The recorded deployment to use, as its number, or six or more characters of its release
          id or git revision. Also C(current), C(previous) or C(running), the one that was started last.
          It takes the place of the sources and of the job's settings.
        type: str
      gpu_watch_stall:
        description: How long a job may go without progress before it counts as stalled. Allow for its
          longest checkpoint or evaluation. In seconds, or as C(90s), C(15m), C(72h) or C(3d).
        type: str
        default: 900
        version_added: 1.1.0
      gpu_watch_startup:
        description: How long after its start a job may be quiet, or fail its probe. By default twice
          C(gpu_watch_stall). In seconds, or as C(90s), C(15m), C(72h) or C(3d).
        type: str
        version_added: 1.1.0
      gpu_watch_progress:
        description: A regular expression for the log lines that show progress, best with their count,
          such as C(step [0-9]+). Without it or C(gpu_watch_files), any output is progress, and a hung
          job is reported but never resumed.
        type: str
        version_added: 1.1.0
      gpu_watch_files:
        description: Globs, relative to the job's working folder, for files whose change is progress,
          such as C(checkpoints/*.pt). A folder stands for all files below it.
        type: raw
        version_added: 1.2.0
        default: []
      gpu_watch_probe_timeout:
        description: How long each of the 3 tries of a job's recorded C(gpu_job_probe) may take. In seconds,
          or as C(90s), C(15m), C(72h) or C(3d).
        type: str
        default: 30
        version_added: 1.1.0
      gpu_watch_restarts:
        description: Resumes a job after a failed exit, a reboot, a failed probe or declared progress
          that has stopped, until this many restarts in a row have got no further. With 0, it is only
          reported.
        type: int
        default: 0
        version_added: 1.1.0
      gpu_hold_for:
        description: For how long from now to hold the container, or its C(gpu_devices). C(0) lifts the
          hold. In seconds, or as C(90s), C(15m), C(72h) or C(3d).
        type: str
        version_added: 1.1.0
      gpu_hold_reason:
        description: What to tell whoever runs into the hold. A new hold needs one, and a renewed hold
          keeps its own.
        type: str
        version_added: 1.1.0
      gpu_hold_override:
        description: Stop the job even if it is under a hold, or lift someone else's hold. That is recorded.
        type: bool
        default: false
        version_added: 1.1.0
      gpu_logs_run:
        description: 'Whose log: C(latest), C(previous), C(all), a run''s number in the list, or the name
          of its log.'
        type: str
        default: latest
        version_added: 1.1.0
      gpu_logs_lines:
        description: How many lines of a log to show, counted from its end. At most 10000.
        type: int
        default: 40
        version_added: 1.1.0
      gpu_logs_match:
        description: A regular expression. Only the lines that match it are shown.
        type: str
        version_added: 1.1.0
      gpu_logs_dest:
        description: A folder on the controller in which to save the whole log, as C(<node>/<vmid>/<job>/<name
          of the log>).
        type: str
        version_added: 1.1.0
      gpu_exec_command:
        description: The command to run as the job would. A string is shell code, a list is argv.
        type: raw
        version_added: 1.1.0
      gpu_exec_timeout:
        description: How long the command may take. In seconds, or as C(90s), C(15m), C(72h) or C(3d).
        type: str
        default: 120
        version_added: 1.1.0
      gpu_reset_scope:
        description: See the role C(gpuops.proxmox.gpu_reset).
        type: raw
      gpu_reset_match:
        description: See the role C(gpuops.proxmox.gpu_reset).
        type: raw
      gpu_reset_protect:
        description: See the role C(gpuops.proxmox.gpu_reset).
        type: raw
      gpu_reset_spare:
        description: See the role C(gpuops.proxmox.gpu_reset).
        type: raw
      gpu_reset_signal:
        description: See the role C(gpuops.proxmox.gpu_reset).
        type: raw
      gpu_reset_signal_to:
        description: See the role C(gpuops.proxmox.gpu_reset).
        type: raw
      gpu_reset_grace:
        description: See the role C(gpuops.proxmox.gpu_reset).
        type: raw
      gpu_reset_timeout:
        description: See the role C(gpuops.proxmox.gpu_reset).
        type: raw
      gpu_reset_force:
        description: See the role C(gpuops.proxmox.gpu_reset).
        type: raw
      gpu_verify_max_used_mib:
        description: See the role C(gpuops.proxmox.gpu_verify).
        type: raw
      gpu_verify_count:
        description: See the role C(gpuops.proxmox.gpu_verify).
        type: raw
      gpu_verify_settle:
        description: See the role C(gpuops.proxmox.gpu_verify).
        type: raw
      gpu_verify_holders_only:
        description: See the role C(gpuops.proxmox.gpu_verify).
        type: raw
      gpu_verify_cuda:
        description: See the role C(gpuops.proxmox.gpu_verify).
        type: raw
      gpu_deploy_src:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
      gpu_deploy_dest:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
      gpu_deploy_files:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
      gpu_deploy_shared:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
      gpu_deploy_exclude:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
      gpu_deploy_max_mib:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
      gpu_deploy_build:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
      gpu_deploy_build_timeout:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
      gpu_deploy_check:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
      gpu_deploy_check_timeout:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
      gpu_deploy_timeout:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
      gpu_deploy_keep:
        description: See the role C(gpuops.proxmox.gpu_deploy).
        type: raw
      gpu_job_name:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_command:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_extra_args:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_resume_args:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_resume:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_service:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_venv:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_chdir:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_env:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_public_env:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_user:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_smoke:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_smoke_timeout:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_wait:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_start_timeout:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_gpus:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_ready:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_probe:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_settle:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
      gpu_job_address:
        description: See the role C(gpuops.proxmox.gpu_job).
        type: raw
