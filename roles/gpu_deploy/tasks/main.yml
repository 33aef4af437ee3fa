---
- name: Deploy the code
  block:
    - name: Do the steps, until one fails
      any_errors_fatal: false # so that no other node is left half done
      timeout: 0 # each step has a deadline of its own
      block:
        - name: Check the variables, and resolve each container's job
          gpuops.proxmox.gpu_settings:
            playbook: deploy
          register: __gpu_settings # noqa: var-naming[no-role-prefix]
          no_log: true # a job's command may hold a secret

        - name: Copy the code with scp and pct push, build it, check it, and switch to it
          gpuops.proxmox.pct_deploy:
            settings: "{{ __gpu_settings }}"
            state: "{{ 'staged' if __gpu_settings.together else 'present' }}"
          register: __gpu_deploy_staged

        - name: Wait until every node that goes together has passed its checks
          gpuops.proxmox.gpu_decide:
            question: ranks
          register: __gpu_deploy_lineup
          when: __gpu_settings.together

        - name: Switch to the code, on nodes that go together
          gpuops.proxmox.pct_deploy:
            settings: "{{ __gpu_settings }}"
            state: switched
          register: __gpu_deploy_switched
          when: __gpu_settings.together
  always:
    - name: Report, and fail unless the node has passed
      ansible.builtin.import_tasks: ../../gpu/tasks/report.yml
