---
# Runs the workflow __gpu_playbook in a user's play. No task here is run_once, since `when` may leave out any host.
- name: Begin
  gpuops.proxmox.gpu_begin:
    playbook: "{{ __gpu_playbook }}"
  register: __gpu_run

- name: Run the steps
  ansible.builtin.import_tasks: steps.yml

- name: Report, and fail unless the node has passed
  gpuops.proxmox.gpu_result:
  register: gpu_result
