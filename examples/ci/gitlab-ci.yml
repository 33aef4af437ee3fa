---
# Copy to .gitlab-ci.yml in the repository of your training code.
# docs/ci.md of gpuops.proxmox lists the variables that it needs.
stages: [deploy, restart]

variables:
  GPU_RESTART_WITH:
    description: The restart job stops the running job, then starts what is deployed, this commit, or the deployment before
    value: restart
    options: [restart, redeploy, rollback]
  GPU_RESUME:
    description: Go on from the last run (true) or begin afresh (false). If unset, a start that could overwrite work is refused
    value: unset
    options: [unset, "true", "false"]

.gpu-nodes:
  # The runner must reach the nodes over SSH. This image has git and ssh.
  image: python:3.13
  environment: gpu-nodes
  parallel:
    matrix:
      # The names of your gpu_jobs. Each gets its own deploy, and its own button to restart it.
      - JOB: [train, serve]
  resource_group: gpu-nodes-$JOB
  interruptible: false
  timeout: 1h
  variables:
    INVENTORY: inventory.yml
    GIT_SUBMODULE_STRATEGY: recursive
    ANSIBLE_FORKS: "50"
    ANSIBLE_HOST_KEY_CHECKING: "true"
    ANSIBLE_HOST_PATTERN_MISMATCH: error
    ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED: "true"
    ANSIBLE_PIPELINING: "true"
    ANSIBLE_PYTHON_INTERPRETER: auto_silent
    ANSIBLE_STDOUT_CALLBACK: gpuops.proxmox.brief
    ANSIBLE_TRANSFORM_INVALID_GROUP_CHARS: ignore
  before_script:
    - pip install "ansible-core>=2.18,<2.23"
    - ansible-galaxy collection install "${GPU_COLLECTION:?set this variable to where you keep the collection}"
    - pip install -r ~/.ansible/collections/ansible_collections/gpuops/proxmox/requirements.txt
  script:
    - |
      # The checkout is what gets deployed. Keys stay outside it. Artifacts must lie inside, so git ignores them.
      : "${GPU_SSH_KEY:?add this protected CI/CD variable, of type File}"
      : "${GPU_KNOWN_HOSTS:?add this protected CI/CD variable, of type File}"
      if [ ! -f "$GPU_SSH_KEY" ] || [ ! -f "$GPU_KNOWN_HOSTS" ]; then
        echo "GPU_SSH_KEY and GPU_KNOWN_HOSTS must be CI/CD variables of type File" >&2
        exit 1
      fi
      keys=$(mktemp -d)
      trap 'rm -rf "$keys"' EXIT
      (umask 077 && { tr -d '\r' < "$GPU_SSH_KEY"; echo; } > "$keys/key")
      tr -d '\r' < "$GPU_KNOWN_HOSTS" > "$keys/known_hosts"
      export ANSIBLE_PRIVATE_KEY_FILE="$keys/key"
      export ANSIBLE_SSH_COMMON_ARGS="-o UserKnownHostsFile=$keys/known_hosts -o StrictHostKeyChecking=yes"
      mkdir -p .git/info
      echo /reports/ >> .git/info/exclude
      if [ -n "${GPU_VAULT_PASSWORD:-}" ]; then
        (umask 077 && printenv GPU_VAULT_PASSWORD > "$keys/vault")
        export ANSIBLE_VAULT_PASSWORD_FILE="$keys/vault"
      fi
      # A deploy starts nothing, so it takes no such choice.
      case "$PLAYBOOK:${GPU_RESUME:-}" in
        deploy:* | *: | *:unset) set -- ;;
        *) set -- -e "gpu_job_resume=$GPU_RESUME" ;;
      esac
      ansible-playbook -i "$INVENTORY" "gpuops.proxmox.$PLAYBOOK" -l gpu-nodes -e "gpu_job_name=$JOB" \
        -e "gpu_report_dir=$CI_PROJECT_DIR/reports" -e "gpu_operator=$GITLAB_USER_LOGIN@gitlab" "$@"
  artifacts:
    when: always
    paths: [reports/]
    expire_in: 90 days

# A push only deploys: the running job goes on.
deploy:
  extends: .gpu-nodes
  stage: deploy
  variables:
    PLAYBOOK: deploy
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH && $CI_PIPELINE_SOURCE == "push"

restart:
  extends: .gpu-nodes
  stage: restart
  variables:
    PLAYBOOK: $GPU_RESTART_WITH
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH && $CI_PIPELINE_SOURCE != "schedule"
      when: manual
      # Otherwise a failed restart would leave the pipeline green.
      allow_failure: false
