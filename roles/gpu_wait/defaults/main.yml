---
# Written by scripts/generate.py. Edit plugins/plugin_utils/_settings/variables.py instead.
gpu_wait_timeout: null
