"""TRL as an outside trainer: DATA MODEL OUTPUT [lora]."""

import json
import sys
from pathlib import Path

from datasets import Dataset
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

data, model, output, *lora = sys.argv[1:]
rows = Dataset.from_list([json.loads(line) for line in Path(data).read_text().splitlines()])
config = SFTConfig(
    output, max_steps=1, learning_rate=1e-2, max_length=None, use_cpu=True, bf16=False, report_to=[]
)
adapter = LoraConfig(target_modules="all-linear") if lora else None
trainer = SFTTrainer(model, config, train_dataset=rows, peft_config=adapter)
trainer.train()
trainer.save_model(output)
