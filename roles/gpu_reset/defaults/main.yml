---
# Written by scripts/generate.py. Edit plugins/plugin_utils/_settings/variables.py instead.
gpu_reset_scope: null
gpu_reset_match: []
gpu_reset_protect: []
gpu_reset_spare: []
gpu_reset_signal: TERM
gpu_reset_signal_to: []
gpu_reset_grace: 30
gpu_reset_timeout: 120
gpu_reset_force: false
