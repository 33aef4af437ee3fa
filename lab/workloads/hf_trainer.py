"""Hugging Face's Trainer with loader workers, on a tiny model. On TERM it saves into the folder that is given."""

import os
import sys
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import gpu
else:
    import gpu


def main() -> None:
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo", HF_HUB_OFFLINE="1")
    import torch
    import transformers

    class Pace(transformers.TrainerCallback):
        def on_step_end(self, _args: Any, state: Any, _control: Any, **_: Any) -> None:
            if state.global_step == 2:
                os.write(1, b"ready\n")
            time.sleep(0.1)

    gpu.allocate(0, 100)
    shape = {"n_layer": 1, "n_head": 1, "n_embd": 8, "vocab_size": 50, "bos_token_id": 0, "eos_token_id": 0}
    arguments = transformers.TrainingArguments(
        sys.argv[1],
        max_steps=10**6,
        save_steps=10**6,
        report_to=[],
        disable_tqdm=True,
        use_cpu=gpu.SIMULATED,
        dataloader_num_workers=2,
        enable_jit_checkpoint=True,
    )
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(50, (8000, 8))]
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**shape))
    transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[Pace()]).train()


if __name__ == "__main__":
    main()
