"""A user's script that trains on both exports, under Qwen3's chat template. It prints what the trainers saw."""

import json
import sys
from pathlib import Path

import trl
from datasets import load_dataset
from transformers import AutoTokenizer

model = sys.argv[1]
tokenizer = AutoTokenizer.from_pretrained(model)
tokenizer.chat_template = (Path(trl.__file__).parent / "chat_templates/qwen3.jinja").read_text()
seen = {}
for shape, kind, config, column in (
    ("preferences", trl.DPOTrainer, trl.DPOConfig, ("prompt_ids", "chosen_ids")),
    ("best", trl.SFTTrainer, trl.SFTConfig, ("input_ids",)),
):
    rows = load_dataset("json", data_files=f"{shape}.jsonl", split="train", cache_dir="cache")
    quiet = {"use_cpu": True, "bf16": False, "report_to": [], "save_strategy": "no", "disable_tqdm": True}
    arguments = config(
        "trained",
        max_steps=2,
        per_device_train_batch_size=1,
        gradient_checkpointing=False,
        learning_rate=1e-2,
        logging_steps=1,
        max_length=None,
        **quiet,
    )
    trainer = kind(model=model, args=arguments, train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    seen[shape] = {
        "rows": len(trainer.train_dataset),
        "gradients": [step["grad_norm"] for step in trainer.state.log_history if "grad_norm" in step],
        "text": "".join(tokenizer.decode(trainer.train_dataset[0][name]) for name in column),
    }
print(json.dumps(seen))
