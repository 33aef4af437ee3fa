---
# Written by scripts/generate.py. Edit plugins/plugin_utils/_settings/variables.py instead.
gpu_attach_cards: []
gpu_attach_restart: false
gpu_attach_state: present
