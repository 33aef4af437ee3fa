---
- name: List the processes of the node and its containers
  ansible.builtin.command: ps -e -ww -o pid= -o state= -o args=
  register: lab_table
  changed_when: false

- name: Keep those that are not zombies
  ansible.builtin.set_fact:
    lab_living: "{{ lab_table.stdout | regex_findall('(?m)^ *([0-9]+) [^Z]') | map('int') | list }}"

- name: Read the GPUs
  ansible.builtin.command: nvidia-smi --query-gpu=memory.used --format=csv,noheader,nounits
  register: lab_memory
  changed_when: false
