---
# Written by scripts/generate.py. Edit plugins/module_utils/_core/variables instead.
gpu_attach_cards: []
gpu_attach_restart: false
gpu_attach_state: present
