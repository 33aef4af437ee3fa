---
# Ansible ends a play once a whole batch has failed. So in rolling mode a node's failure is ignored until here.
- name: Fail the nodes that did not pass
  hosts: all
  gather_facts: false
  strategy: linear
  tasks:
    - name: End on the nodes that have passed
      ansible.builtin.meta: end_host
      when: gpu_result.ok | default(false)

    - name: Fail the others
      ansible.builtin.fail:
        msg: "{{ gpu_result.msg | default('The play did not run to its end on this node.') }}"
