import html
import json
import os
import shlex
import subprocess
import urllib.parse

import pytest
from ansible_collections.gpuops.proxmox.plugins.module_utils._core import mask as masking
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.mask import (
    mask,
    mask_command,
    mask_name,
    mask_stream,
    remember_secrets,
    secret_values,
    shorten,
    shorten_end,
)
from ansible_collections.gpuops.proxmox.plugins.module_utils._linux.process import Process, describe

PEM = "-----BEGIN KEY-----\nZq8rMIIEvQ/BADAN+Bgkq\nZq8rT2mW9xLp4Vn7==\n-----END KEY-----\n"
SECRETS = [
    PEM,
    '{"type": "account", "id": "Zq8rT2mW", "pem": "Zq8r\\nZq8r\\n"}',
    'Zq8r it\'s "Zq8r" $HOME `x` & <Zq8r>',
    "Zq8r\\back\\\\slash\\/Zq8r\\",
    "Zq8r-pässwörd-€-\U0001f511-Zq8r",
    "Zq8r\ttab  two\r\nZq8r 100%25",
    "+Zq8r/a=b?c#d@Zq8r!",
]


def bash(script):
    def printed(value):
        done = subprocess.run(["bash", "-c", script], env={**os.environ, "V": value}, capture_output=True, check=True)
        return (done.stdout + done.stderr).decode()

    return printed


ESCAPES = {
    "plain": str,
    "repr": repr,
    "ascii": ascii,
    "bytes": lambda value: repr(value.encode()),
    "json": json.dumps,
    "json in unicode": lambda value: json.dumps(value, ensure_ascii=False),
    "json in json": lambda value: json.dumps(json.dumps(value)),
    "json in repr": lambda value: repr({"body": json.dumps(value)}),
    "url path": urllib.parse.quote,
    "url query": urllib.parse.quote_plus,
    "url in url": lambda value: urllib.parse.quote(urllib.parse.quote(value, safe=""), safe=""),
    "html": html.escape,
    "shlex": shlex.quote,
    "set -x": bash('set -x; : "$V"'),
    "printf %q": bash('LC_ALL=C; printf %q "$V"'),
    "declare": bash("declare -p V"),
    "on one line": lambda value: " ".join(value.split()),
}


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(masking, "_remembered", set())


def masked_knowing(secrets, text):
    masking._remembered.clear()
    remember_secrets(secrets)
    return mask(text)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("train --hf-token=abc --lr=1", "train --hf-token=*** --lr=1"),
        ("train --api_key abc --lr 1", "train --api_key *** --lr 1"),
        ("env WANDB_API_KEY='a b' AWS_SECRET_ACCESS_KEY=c run", "env WANDB_API_KEY=*** AWS_SECRET_ACCESS_KEY=*** run"),
        ("UID=me;PWD=/abc DB_PWD=/abc", "UID=me;PWD=*** DB_PWD=***"),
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


@pytest.mark.parametrize(
    "text", ["train --tokenizer gpt2 --max_tokens=512 --use-token --lr 1", "KeyError: 'key'", "PWD=/opt"]
)
def test_left_alone(text):
    assert mask(text) == text


def test_environment_values_are_hidden_unless_short_or_paths():
    env = {"OMP_NUM_THREADS": "1", "HF_HOME": "/data/models", "DB_PASS": "abcd", "OTHER": "correct horse"}
    assert masked_knowing(secret_values(env), "1 /data/models abcd correct horse") == "1 /data/models *** ***"


def test_a_secret_argument_is_hidden_whole():
    argv = ["run", "--password", "correct horse", "--api-keys=a b", "--lr", "1"]
    assert mask_command(argv) == "run --password *** --api-keys=*** --lr 1"


@pytest.mark.parametrize("escape", ESCAPES)
def test_a_value_is_hidden_however_it_is_escaped(escape):
    for secret in SECRETS:
        printed = ESCAPES[escape](secret)
        shown = masked_knowing([secret], f"before {printed} after")
        assert "Zq8r" in printed and "Zq8r" not in shown
        assert shown.startswith("before ") and shown.endswith(" after")


def test_each_line_of_a_value_is_hidden_behind_a_launchers_tag():
    tagged = "".join(f"[rank0]: {line}\n" for line in PEM.splitlines())
    assert masked_knowing([PEM], tagged) == "[rank0]: ***\n" * 4


def test_colour_inside_a_value_does_not_uncover_it():
    assert masked_knowing(["Zq8r-2024-Vn7"], "id Zq8r-\x1b[1;36m2024\x1b[0m-Vn7") == "id ***"


def test_values_that_overlap_are_both_hidden_whole():
    assert masked_knowing(["Zq8rT2mW", "T2mW9xLp"], "a Zq8rT2mW9xLp b") == "a *** b"


@pytest.mark.parametrize(
    "secret", ["Zq8r" + '\\"' * 40 + "end", "Zq8r" + " \n" * 40 + "end", "Zq8r" + "\\ " * 40 + "end"]
)
def test_text_that_nearly_holds_a_value_is_searched_to_its_end(secret):
    for nearly in (secret[:-1], json.dumps(json.dumps(secret[:-1]))):
        assert masked_knowing([secret], nearly).count("en") == 1


@pytest.mark.parametrize("width", range(8, 40))
def test_text_is_masked_before_it_is_cut(width):
    remember_secrets(["Zq8r correct\nhorse Vn7"])
    text = "train --id Zq8r correct\nhorse Vn7 --lr 1"
    for shown in (shorten(text, width), shorten_end(text, width)):
        assert len(shown) <= width and "Zq" not in shown and "n7" not in shown


@pytest.mark.parametrize("before", [60, 3985])
def test_a_long_command_is_masked_before_it_is_cut(before):
    remember_secrets(["Zq8r correct horse battery staple"])
    argv = ("train", "x" * before, "Zq8r correct horse battery staple")
    assert "Zq8r" not in mask_command(argv) + describe(Process(1, argv=argv))


def test_a_name_stays_whole_though_a_variable_has_that_value():
    remember_secrets(["llama-finetune"])
    assert mask_name("/var/log/gpuops/llama-finetune/latest.log") == "/var/log/gpuops/llama-finetune/latest.log"


@pytest.mark.parametrize("filler", ["step 1\n", "50%\r", "word ", "."])
@pytest.mark.parametrize("size", [997, 4096, 30_000])
def test_a_stream_is_masked_wherever_its_pieces_end(filler, size):
    remember_secrets([PEM, "Zq8rT2mW"])
    text = (filler * 101 + "Zq8rT2mW" + filler * 53 + PEM) * 300

    pieces = list(mask_stream(text[at : at + size] for at in range(0, len(text), size)))

    assert "".join(pieces) == (filler * 101 + "***" + filler * 53 + "***\n") * 300
    assert max(map(len, pieces)) < 2 * size + 12_000
