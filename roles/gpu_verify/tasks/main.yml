---
- name: Begin
  ansible.builtin.import_role:
    name: gpuops.proxmox.gpu
    tasks_from: begin
  vars:
    __gpu_playbook: verify

- name: Verify
  block:
    - name: Read
      ansible.builtin.import_tasks: read.yml

    - name: Assert
      ansible.builtin.import_tasks: assert.yml
      vars:
        __gpu_verify_subject: "{{ __gpu_verify_reading }}"
  rescue:
    - name: Keep the failure
      ansible.builtin.import_role:
        name: gpuops.proxmox.gpu
        tasks_from: rescue

- name: Report
  ansible.builtin.import_role:
    name: gpuops.proxmox.gpu
    tasks_from: finish
