---
# Written by scripts/generate.py. Edit plugins/module_utils/_core/variables instead.
gpu_containers: null
gpu_only: null
gpu_operator: null
gpu_report_dir: null
gpu_fleet_mode: all
gpu_fleet_batch: 1
gpu_fleet_max_failures: 0
gpu_devices: []
gpu_probe_timeout: 30
gpu_lock_timeout: 180
gpu_stacks: false
gpu_rollback_to: null
gpu_watch_stall: 900
gpu_watch_startup: null
gpu_watch_progress: null
gpu_watch_probe_timeout: 30
gpu_watch_restarts: 0
gpu_watch_jobs: []
gpu_hold_override: false
gpu_logs_match: null
gpu_exec_timeout: 120
