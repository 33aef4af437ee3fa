---
# Shows the verdict where Ansible users look for it, as a task per container. The report draws the same conclusion.
# A container that was never read has no item here. The report fails its node.
- name: Assert that the GPUs are free
  ansible.builtin.assert:
    that:
      - item.gpus > 0
      - item.clean
    fail_msg: "{{ item.codes | join(', ') or 'not verified' }}"
    quiet: true
  loop: "{{ __gpu_verify_subject.containers | default([]) | community.general.json_query(__gpu_verify_query) }}"
  loop_control:
    label: "{{ item.vmid }}"
  when: not (ansible_check_mode and __gpu_run.playbook != 'verify')
  vars:
    __gpu_verify_query: "[].{vmid: vmid, clean: clean, gpus: length(gpus), codes: [failures, findings][][].code}"
