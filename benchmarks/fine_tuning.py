"""Compare plain fine-tuning of T5 with noise and consistency, on Multi30k En-De.

    python -m benchmarks.fine_tuning MULTI30K OUTPUT_DIRECTORY

Both runs of a seed get the same batches. Translations that exist in OUTPUT_DIRECTORY are reused.
"""

import argparse
import random
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import transformers

from benchmarks.measurement import print_table
from fairseq_cwr.huggingface import NoisySeq2SeqTrainer

PREFIX = "translate English to German: "
TEST_SPLIT = "test_2016_flickr"
BATCH_SIZE = 16
#: The noise options of each system, or None for no training. The first is the baseline.
SYSTEMS: dict[str, dict[str, Any] | None] = {
    "plain": {"perturb_method": "none"},
    "untuned": None,
    # A setting of configs/multi30k_de_en.yaml, not tuned for this model.
    "consistency": {
        "perturb_method": "cwr-l",
        "perturb_rate": 0.1,
        "perturb_target_rate": 0.05,
        "consistency_weight": 1,
    },
}

Rows = list[dict[str, list[int]]]


def read_lines(path: Path) -> list[str]:
    """Return the lines of a UTF-8 file."""
    return path.read_text(encoding="utf-8").removesuffix("\n").split("\n")


def build_training_rows(tokenizer: Any, directory: Path, pair_count: int, seed: int) -> Rows:
    """Return the first pairs, as shuffled batches of similar target length."""
    sources, targets = (read_lines(directory / f"train.{side}") for side in ("en", "de"))
    rows = [
        dict(tokenizer(PREFIX + source, text_target=target))
        for source, target in zip(sources[:pair_count], targets[:pair_count], strict=True)
    ]
    rows.sort(key=lambda row: len(row["labels"]))
    batches = [rows[start : start + BATCH_SIZE] for start in range(0, len(rows), BATCH_SIZE)]
    random.Random(seed).shuffle(batches)
    return [row for batch in batches for row in batch]


def translate_lines(trainer: Any, tokenizer: Any, lines: list[str]) -> list[str]:
    """Return the greedy translations of `lines`, which are batched by length."""
    rows = [dict(tokenizer(PREFIX + line)) for line in lines]
    order = sorted(range(len(rows)), key=lambda index: len(rows[index]["input_ids"]))
    ids = trainer.predict([rows[index] for index in order], num_beams=1, max_length=80).predictions
    ids[ids < 0] = tokenizer.pad_token_id
    translations = tokenizer.batch_decode(ids, skip_special_tokens=True)
    return [translation for _, translation in sorted(zip(order, translations, strict=True))]


def run_system(args: argparse.Namespace, name: str, seed: int, output_path: Path) -> float:
    """Train a system, write its translations, and return the CPU minutes of its training."""
    noise = SYSTEMS[name]
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    training_args = transformers.Seq2SeqTrainingArguments(
        str(args.output_directory),
        num_train_epochs=1,
        learning_rate=3e-4,
        per_device_train_batch_size=BATCH_SIZE,
        per_device_eval_batch_size=64,
        train_sampling_strategy="sequential",
        predict_with_generate=True,
        seed=seed,
        logging_steps=25,
        save_strategy="no",
        report_to="none",
    )
    trainer = NoisySeq2SeqTrainer(
        transformers.AutoModelForSeq2SeqLM.from_pretrained(args.model),
        training_args,
        data_collator=transformers.DataCollatorForSeq2Seq(tokenizer),
        train_dataset=build_training_rows(tokenizer, args.data, args.pairs, seed),
        processing_class=tokenizer,
        **(noise or SYSTEMS["plain"] or {}),
    )
    start = time.process_time()
    if noise:
        trainer.train()
    minutes = (time.process_time() - start) / 60
    # Test rows have no labels, which DataCollatorForSeq2Seq would return as None.
    trainer.data_collator = transformers.DataCollatorWithPadding(tokenizer)
    translations = translate_lines(trainer, tokenizer, read_lines(args.data / f"{TEST_SPLIT}.en"))
    output_path.write_text("".join(f"{line}\n" for line in translations), encoding="utf-8")
    return minutes


def main() -> None:
    """Run the systems, and print their training times and `fairseq-cwr compare`'s table."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="the raw task 1 files of Multi30k")
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--pairs", type=int, default=2000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    args = parser.parse_args()
    args.output_directory.mkdir(parents=True, exist_ok=True)
    systems, times = [], []
    for name, noise in SYSTEMS.items():
        seeds = args.seeds if noise else args.seeds[:1]
        stem = f"{Path(args.model).name}.{args.pairs}.{name}"
        paths = {seed: args.output_directory / f"{stem}.seed{seed}.de" for seed in seeds}
        for seed, path in paths.items():
            if not path.exists():
                times.append([name, seed, f"{run_system(args, name, seed, path):.1f}"])
        systems.append(f"{name}={','.join(map(str, paths.values()))}")
    print_table(["System", "Seed", "Training, CPU minutes"], times)
    options = ["--ref", str(args.data / f"{TEST_SPLIT}.de"), "--metric", "bleu,chrf"]
    subprocess.run([sys.executable, "-m", "fairseq_cwr", "compare", *options, *systems], check=True)


if __name__ == "__main__":
    main()
