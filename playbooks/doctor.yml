---
# Says all that would keep a job from using the GPUs, and how to mend it. Changes nothing.
- name: Doctor
  ansible.builtin.import_playbook: parts/run.yml
  vars:
    __gpu_playbook: doctor
