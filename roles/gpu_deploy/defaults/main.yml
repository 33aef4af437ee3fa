---
# Written by scripts/generate.py. Edit plugins/plugin_utils/_settings/variables.py instead.
gpu_deploy_src: null
gpu_deploy_dest: null
gpu_deploy_files: []
gpu_deploy_shared: []
gpu_deploy_exclude: []
gpu_deploy_max_mib: 200
gpu_deploy_build: null
gpu_deploy_build_timeout: 1800
gpu_deploy_check: null
gpu_deploy_check_timeout: 120
gpu_deploy_timeout: 600
gpu_deploy_keep: 5
