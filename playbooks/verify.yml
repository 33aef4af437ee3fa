---
# Fails unless the GPUs are free. Changes nothing.
- name: Begin
  ansible.builtin.import_playbook: parts/begin.yml
  vars:
    __gpu_playbook: verify

- name: Verify
  hosts: all
  gather_facts: false
  serial: "{{ hostvars[ansible_play_hosts_all | first].__gpu_run.serial | default(0) }}"
  tasks:
    - name: Verify
      block:
        - name: Read
          ansible.builtin.import_role:
            name: gpuops.proxmox.gpu_verify
            tasks_from: read

        - name: Verify
          ansible.builtin.import_role:
            name: gpuops.proxmox.gpu_verify
            tasks_from: assert
          vars:
            __gpu_verify_subject: "{{ __gpu_verify_reading }}"
      rescue:
        - name: Keep the failure
          ansible.builtin.import_role:
            name: gpuops.proxmox.gpu
            tasks_from: rescue

- name: Finish
  ansible.builtin.import_playbook: parts/finish.yml
