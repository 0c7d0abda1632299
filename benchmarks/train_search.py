"""Score settings of `fairseq-cwr train` on validation sets, to choose `autotrain/sizes.py`.

python -m benchmarks.train_search TRIALS.csv --out DIRECTORY [--jobs N]

TRIALS.csv has the columns of results/train_search.csv. Each row without a score is trained, and its
lower-cased validation BLEU is written back.
"""

import argparse
import csv
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import sacrebleu

from fairseq_cwr.atomic import write_atomically
from fairseq_cwr.corpus.parallel import read_pairs, write_pairs
from fairseq_cwr.experiment.config import read_config
from fairseq_cwr.textfile import read_lines
from tests.support.real_data import DATA_DIRECTORY

type Trial = dict[str, str]

_SCORE_COLUMN = "Validation BLEU"
_CONFIG_DIRECTORY = Path(__file__).parents[1] / "configs"
#: For each value of the Corpus column, the config that has its paths, languages and tokeniser.
CONFIG_FILES = {
    "Multi30k": "recommended_multi30k.yaml",
    "En-Vi": "recommended_ted_en_vi.yaml",
    "De-En": "recommended_ted_de_en.yaml",
}


def build_trial_args(trial: Trial) -> list[str]:
    """Return the arguments of `train` that replace every entry of its size table."""
    flags = f"""--size large --vocab-size {trial["Vocabulary"]} -- --max-tokens {trial["Batch"]}
        --max-update {trial["Updates"]} --dropout {trial["Dropout"]} --lr {trial["Learning rate"]}
        --disable-validation --save-interval-updates 0"""
    for stack in "encoder", "decoder":
        flags += f""" --{stack}-layers {trial["Layers"]} --{stack}-embed-dim {trial["Width"]}
            --{stack}-ffn-embed-dim {trial["Feed-forward width"]}"""
    return shlex.split(f"{flags} {trial['Other flags']}")


def score_trial(trial: Trial, directory: Path) -> float:
    """Train on the first pairs of the trial's corpus, and return the validation BLEU."""
    (corpus,) = read_config(_CONFIG_DIRECTORY / CONFIG_FILES[trial["Corpus"]]).corpora.values()
    source, target = corpus.source, corpus.target
    pairs = list(read_pairs(DATA_DIRECTORY / corpus.train, source, target))
    directory.mkdir(parents=True, exist_ok=True)
    write_pairs(directory / "train", source, target, pairs[: int(trial["Pairs"])])
    valid, run = DATA_DIRECTORY / corpus.valid, directory / "run"
    command = ["fairseq-cwr", "train", directory / "train", "-s", source, "-t", target]
    command += ["--valid", valid, "--test", valid, "--allow-overlap", "--out", run]
    with (directory / "output.log").open("w", encoding="utf-8") as log:
        subprocess.run([*command, *build_trial_args(trial)], stdout=log, stderr=log, check=True)
    outputs, references = read_lines(run / f"translation.{target}"), read_lines(f"{valid}.{target}")
    metric = sacrebleu.BLEU(lowercase=True, force=True, tokenize=corpus.tokenize)
    return metric.corpus_score(outputs, [references]).score


def write_trials(path: Path, trials: list[Trial]) -> None:
    """Replace the CSV file `path`."""
    with write_atomically(path) as temp_path, temp_path.open("w", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, list(trials[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(trials)


def main() -> None:
    """Score the unscored trials, and save each score as it arrives."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    trials = list(csv.DictReader(read_lines(args.trials)))
    with ThreadPoolExecutor(args.jobs) as executor:
        futures = {
            executor.submit(score_trial, trial, args.out / str(index)): trial
            for index, trial in enumerate(trials, start=1)
            if not trial[_SCORE_COLUMN]
        }
        for future in as_completed(futures):
            if error := future.exception():
                print(error, file=sys.stderr, flush=True)
                continue
            futures[future][_SCORE_COLUMN] = f"{future.result():.2f}"
            write_trials(args.trials, trials)
            print(*futures[future].values(), sep=",", flush=True)
    if failure_count := sum(not trial[_SCORE_COLUMN] for trial in trials):
        sys.exit(f"{failure_count} trials failed: see output.log in {args.out}.")


if __name__ == "__main__":
    main()
