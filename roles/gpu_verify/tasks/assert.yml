---
# Shows the verdict where Ansible users look for it, with an item per container. The report draws the same conclusion.
# A container that was never read has no item here. The report fails its node.
- name: Assert that the GPUs are free
  ansible.builtin.assert:
    that:
      - item.gpus > 0
      - item.clean or item.only_job is string # with gpu_reset_scope: job, others may go on using the GPUs
    fail_msg: "{{ item.codes | join(', ') or 'not verified' }}"
    quiet: true
  loop: "{{ query('gpuops.proxmox.readings', inventory_hostname) | community.general.json_query(__gpu_verify_query) }}"
  loop_control:
    label: "{{ item.node }} {{ item.vmid }}"
  vars:
    __gpu_verify_query: >-
      [].{node: node, vmid: vmid, clean: clean, only_job: only_job, gpus: length(gpus), codes: findings[].code || `[]`}
