---
# Include this from .gitlab-ci.yml, and add a pipeline schedule such as */10 * * * *.
# On GitLab.com's Free plan, a schedule runs at most once an hour.
# It needs the variables of gitlab-ci.yml, and for posts to Slack or Mattermost a masked one, GPU_WATCH_NOTIFY.
# The gpu_watch_* variables belong in the inventory.
watch:
  stage: deploy
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  # The runner must reach the nodes over SSH. This image has git and ssh.
  image: python:3.13
  environment:
    name: gpu-nodes
    # Otherwise each pass counts as a deployment, and GitLab blocks the restart job of an earlier commit as outdated.
    action: access
  resource_group: gpu-watch
  interruptible: false
  timeout: 1h
  variables:
    INVENTORY: inventory.yml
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
      if [ -n "${GPU_VAULT_PASSWORD:-}" ]; then
        (umask 077 && printenv GPU_VAULT_PASSWORD > "$keys/vault")
        export ANSIBLE_VAULT_PASSWORD_FILE="$keys/vault"
      fi
      ansible-playbook -i "$INVENTORY" gpuops.proxmox.watch -l gpu-nodes \
        -e "gpu_report_dir=$CI_PROJECT_DIR/reports" -e gpu_operator=watch@gitlab \
        -e "gpu_watch_state_file=$CI_PROJECT_DIR/.gpu-watch/state.json" \
        -e '{"gpu_watch_notify": "{{ lookup(\"env\", \"GPU_WATCH_NOTIFY\") }}"}'
  # A runner forgets what was posted. The cache remembers, so that each change is posted once.
  cache:
    key: gpu-watch
    paths: [.gpu-watch/]
    when: always
  artifacts:
    when: always
    paths: [reports/]
    expire_in: 7 days
