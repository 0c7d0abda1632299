"""Measure the build time and per-epoch overhead of token perturbation in classification.

python -m benchmarks.classification

Perturbation runs in the collater and does not change the model's work. Its cost is below the
run-to-run variance of an epoch, so the collaters are timed separately from the training steps.
"""

import contextlib
import io
import logging
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer

from benchmarks.measurement import measure_min_seconds, print_table
from fairseq_cwr import Perturber
from fairseq_cwr.corpus.labelled.data import LabelledData
from fairseq_cwr.corpus.labelled.preparation import LabelledOptions, prepare_labelled
from fairseq_cwr.corpus.labelled.readers import read_dataset
from fairseq_cwr.huggingface import NoisyTrainer
from fairseq_cwr.tasks import ClassificationPerturbTask
from tests.support.real_data import DATA_DIRECTORY

ROBERTA = "FacebookAI/roberta-base"
BATCH_SIZE = 32
#: A RoBERTa epoch takes ten minutes on one core, so it is extrapolated from this many steps.
ROBERTA_STEP_COUNT = 3


def estimate_training_seconds(
    train_step: Callable[[Any], object], batches: Sequence[Any], step_count: int | None
) -> float:
    """Extrapolate the time for all `batches` from `step_count` evenly spaced ones (None: all)."""
    stride = len(batches) // (step_count or len(batches))
    sampled_batches = batches[stride // 2 :: stride][:step_count]
    train_step(batches[0])
    start = time.perf_counter()
    for batch in sampled_batches:
        train_step(batch)
    return (time.perf_counter() - start) * len(batches) / len(sampled_batches)


def format_overhead(training_seconds: float, collation_seconds: dict[str, float]) -> list[str]:
    """Return cells for the baseline epoch time, and the absolute and relative overhead."""
    epoch_seconds = training_seconds + collation_seconds["clean"]
    overhead = collation_seconds["noisy"] - collation_seconds["clean"]
    return [
        f"{epoch_seconds:.1f} s",
        f"{1000 * overhead:.1f} ms",
        f"{overhead / epoch_seconds:.3%}",
    ]


def measure_fairseq_overhead(
    data_directory: Path, arch: str, step_count: int | None = None
) -> list[str]:
    """Return the overhead cells for `arch` under fairseq's trainer."""
    flags = f"""{data_directory} --task classification_perturb --criterion classification
        --arch {arch} --optimizer adam --lr 1e-5 --batch-size {BATCH_SIZE} --cpu
        --perturb-method cwr-l"""
    args = options.parse_args_and_arch(options.get_training_parser(), flags.split())
    cfg = convert_namespace_to_omegaconf(args)
    task = ClassificationPerturbTask.setup_task(cfg.task)
    task.load_dataset("train")
    clean, noisy = task.dataset(task.get_clean_split_name("train")), task.dataset("train")
    batch_indices = clean.batch_by_size(clean.ordered_indices(), max_sentences=BATCH_SIZE)

    def collate_epoch(dataset: Any) -> list[Any]:
        return [dataset.collater([dataset[i] for i in indices]) for indices in batch_indices]

    trainer = Trainer(cfg, task, task.build_model(cfg.model), task.build_criterion(cfg.criterion))
    collation_seconds = measure_min_seconds(
        {"clean": partial(collate_epoch, clean), "noisy": partial(collate_epoch, noisy)}, 9
    )
    training_seconds = estimate_training_seconds(
        lambda batch: trainer.train_step([batch]), collate_epoch(clean), step_count
    )
    return format_overhead(training_seconds, collation_seconds)


def measure_huggingface_overhead(data_directory: Path, output_directory: Path) -> list[str]:
    """Return the overhead cells for RoBERTa under `NoisyTrainer`."""
    data = LabelledData(data_directory)
    sentences, targets = data.read_labelled("train")
    examples = [
        {"input_ids": ids, "label": label}
        for ids, label in zip(sentences.tolist(), targets.tolist(), strict=True)
    ]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        ROBERTA, num_labels=len(data.classes)
    )
    args = transformers.TrainingArguments(
        str(output_directory),
        per_device_train_batch_size=BATCH_SIZE,
        use_cpu=True,
        report_to="none",
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(ROBERTA)
    clean, noisy = (
        trainer_class(model, args, train_dataset=examples, processing_class=tokenizer)
        for trainer_class in (transformers.Trainer, NoisyTrainer)
    )
    assert noisy.perturbing_collator
    noisy.perturbing_collator.set_epoch(1)
    loaders = {"clean": clean.get_train_dataloader(), "noisy": noisy.get_train_dataloader()}
    collation_seconds = measure_min_seconds(
        {name: partial(list, loader) for name, loader in loaders.items()}, 5
    )
    optimizer = torch.optim.AdamW(model.train().parameters(), fused=True)

    def train_step(batch: Any) -> None:
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    training_seconds = estimate_training_seconds(train_step, list(loaders["clean"]), 2)
    return format_overhead(training_seconds, collation_seconds)


def measure_build_times(data_directory: Path) -> Iterator[list[str]]:
    """Yield a row with the time to build cwr-l for each candidate mode."""
    data = LabelledData(data_directory)
    corpus = data.read_sentences("train").tolist()

    def build_perturber(candidates: str) -> Perturber:
        vocabulary = data.tokenizer.build_vocabulary(None, [])
        return Perturber("cwr-l", vocabulary, corpus, candidates=candidates)

    builders = {mode: partial(build_perturber, mode) for mode in ("tokens", "lattice")}
    for mode, seconds in measure_min_seconds(builders, 3).items():
        yield [f"{len(data.tokenizer.pieces):,}", f"{len(corpus):,}", mode, f"{seconds:.2f} s"]


def measure_overheads(temp_directory: Path) -> Iterator[list[str]]:
    """Yield an overhead row for each interface and model, on the data in `temp_directory`."""
    sentencepiece_data, roberta_data = temp_directory / "sentencepiece", temp_directory / "roberta"
    for name, *arguments in (
        ("BiLSTM", sentencepiece_data, "bilstm"),
        ("TextCNN", sentencepiece_data, "textcnn"),
        ("RoBERTa", roberta_data, "hf_encoder", ROBERTA_STEP_COUNT),
    ):
        yield [f"fairseq-train, {name}", *measure_fairseq_overhead(*arguments)]
    yield ["Trainer, RoBERTa", *measure_huggingface_overhead(roberta_data, temp_directory)]


def main() -> None:
    """Prepare TweetEval emotion and emoji, and print both tables."""
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as temp_name, contextlib.redirect_stderr(io.StringIO()):
        temp_directory = Path(temp_name)
        emotion, emoji = (
            read_dataset(DATA_DIRECTORY / "tweeteval" / task) for task in ("emotion", "emoji")
        )
        del emoji["test"]
        prepare_labelled(
            emotion, LabelledOptions(vocab_size=4000), temp_directory / "sentencepiece"
        )
        prepare_labelled(emotion, LabelledOptions(ROBERTA), temp_directory / "roberta")
        prepare_labelled(emoji, LabelledOptions(ROBERTA), temp_directory / "emoji")
        print("Building cwr-l for RoBERTa on TweetEval emoji\n")
        header = ["Pieces", "Texts", "Candidates", "Time"]
        print_table(header, measure_build_times(temp_directory / "emoji"))
        print(f"\ncwr-l in an epoch of TweetEval emotion, in batches of {BATCH_SIZE}\n")
        header = ["Interface and model", "Baseline epoch", "Overhead", "Fraction"]
        print_table(header, measure_overheads(temp_directory))


if __name__ == "__main__":
    main()
