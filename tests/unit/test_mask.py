import pytest
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.mask import mask, mask_command, secret_values


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("train --hf-token=abc --lr=1", "train --hf-token=*** --lr=1"),
        ("train --api_key abc --lr 1", "train --api_key *** --lr 1"),
        ("env WANDB_API_KEY='a b' AWS_SECRET_ACCESS_KEY=c run", "env WANDB_API_KEY=*** AWS_SECRET_ACCESS_KEY=*** run"),
        ("jupyter --ServerApp.token=abc", "jupyter --ServerApp.token=***"),
        ("git clone https://me:p@ss@git.example/x", "git clone https://***@git.example/x"),
        ("curl -H Authorization: Bearer abcdef123", "curl -H Authorization: Bearer ***"),
        ('--config {"password": "a b"}', '--config {"password": ***}'),
        ("curl -H X-API-Key: abc -u me:abc x", "curl -H X-API-Key: *** -u me:*** x"),
        ("get s3://AKIA1:wJal/rXUt@bucket/x?X-Amz-Signature=abc", "get s3://***@bucket/x?X-Amz-Signature=***"),
        ("wandb login " + "a1" * 20, "wandb login ***"),
        ("login hf_" + "aB" * 17, "login ***"),
        ("\x1b[31mred\x1b]0;title\x07\r", "red?]0;title??"),
    ],
)
def test_masked(text, shown):
    assert mask(text) == shown


@pytest.mark.parametrize("text", ["train --tokenizer gpt2 --max_tokens=512 --use-token --lr 1", "KeyError: 'key'"])
def test_left_alone(text):
    assert mask(text) == text


def test_environment_values_are_hidden_unless_short_or_paths():
    env = {"OMP_NUM_THREADS": "1", "HF_HOME": "/data/models", "DB_PASS": "abcd", "OTHER": "correct horse"}
    assert mask("1 /data/models abcd correct horse", secret_values(env)) == "1 /data/models *** ***"


def test_a_secret_argument_is_hidden_whole():
    argv = ["run", "--password", "correct horse", "--api-keys=a b", "--lr", "1"]
    assert mask_command(argv) == "run --password *** --api-keys=*** --lr 1"
