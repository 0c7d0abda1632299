"""Configs for small studies, and fake results of runs in the documented file format."""

import json

import yaml

from fairseq_cwr.experiment.config import read_config
from fairseq_cwr.experiment.corpora import prepare_corpus
from fairseq_cwr.experiment.planning import plan_study
from tests.support.training import TRANSFORMER_FLAGS

TRAIN_FLAGS = (
    f"{TRANSFORMER_FLAGS} --cpu --optimizer adam --lr 0.01 --max-tokens 300 --max-epoch 4 "
    "--num-workers 0"
)


def make_corpus_config(directory, **keys):
    """Return the config of the raw xx-en corpus in `directory`, with `keys` overridden."""
    splits = {split: str(directory / split) for split in ("train", "valid", "test")}
    return {"source": "xx", "target": "en", **splits, "prepare": "--vocab-size 420", **keys}


def write_config(directory, corpus, **keys):
    """Write `directory/study.yaml` with the one corpus "toy", and return its path."""
    config = {"corpora": {"toy": corpus}, "flags": TRAIN_FLAGS, "systems": ["none"], **keys}
    path = directory / "study.yaml"
    path.write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
    return path


def plan_config(config_path):
    """Return the study of `config_path`, with the output directory `out` beside it."""
    root = config_path.parent
    return plan_study(read_config(config_path), config_path, root, root / "out")


def prepare_study(config_path):
    """Return the study of `config_path`, with its corpora prepared and `study.json` written."""
    study = plan_config(config_path)
    for name, corpus in study.corpora.items():
        prepare_corpus(study, corpus, read_config(config_path).corpora[name])
    study.write()
    return study


def write_finished_run(run, score=10.0, loss=5.0, test=None, seconds=60, diverged=False, **fields):
    """Write the result files of `run`. `loss` is its best loss, and `test` its test output."""
    run.directory.mkdir(parents=True, exist_ok=True)
    curve = [
        {"epoch": epoch, "num_updates": 9 * epoch, "loss": epoch_loss}
        for epoch, epoch_loss in enumerate([loss + 2, loss, loss + 1], start=1)
    ]
    training = {"diverged": diverged, "seconds": seconds, "curve": curve, **fields}
    (run.directory / "training.json").write_text(json.dumps(training))
    if not diverged:
        run.scores_file.write_text(json.dumps({"scores": dict.fromkeys(run.corpus.metrics, score)}))
    if test:
        text = "".join(f"{line}\n" for line in test)
        run.get_output_path("test").write_text(text, encoding="utf-8")
