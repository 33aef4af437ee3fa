---
# Written by scripts/generate.py. Edit plugins/plugin_utils/_settings/variables.py instead.
gpu_verify_max_used_mib: 0
gpu_verify_count: null
gpu_verify_settle: 0
gpu_verify_holders_only: false
gpu_verify_cuda: true
