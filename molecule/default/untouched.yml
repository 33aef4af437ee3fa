---
- name: The dry run stopped nothing
  hosts: gpu-nodes
  gather_facts: false
  tasks:
    - name: Look at the node
      ansible.builtin.import_tasks: tasks/look.yml

    - name: Assert that everything still runs
      ansible.builtin.assert:
        that:
          - item.run | length > 0
          - (item.run + item.bystanders) | difference(lab_living) == []
          - "'0' not in lab_memory.stdout_lines"
        fail_msg: Check mode stopped something, or the lab started nothing.
        quiet: true
      loop: "{{ lab_processes }}"
