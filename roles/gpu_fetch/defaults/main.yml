---
# Written by scripts/generate.py. Edit plugins/plugin_utils/_settings/variables.py instead.
gpu_fetch_paths: []
gpu_fetch_dest: results
