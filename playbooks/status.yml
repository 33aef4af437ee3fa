---
# Shows who holds which GPU, and which release runs. Changes nothing.
- name: Begin
  ansible.builtin.import_playbook: parts/begin.yml
  vars:
    __gpu_playbook: status

- name: Status
  hosts: all
  gather_facts: false
  serial: "{{ hostvars[ansible_play_hosts_all | first].__gpu_run.serial | default(0) }}"
  tasks:
    - name: Status
      block:
        - name: Read
          ansible.builtin.import_role:
            name: gpuops.proxmox.gpu_verify
            tasks_from: status
      rescue:
        - name: Keep the failure
          ansible.builtin.import_role:
            name: gpuops.proxmox.gpu
            tasks_from: rescue

- name: Finish
  ansible.builtin.import_playbook: parts/finish.yml
