"""Check a study before any run starts: its flags, and that its outputs will be scorable."""

from collections.abc import Sequence
from contextlib import chdir

from fairseq_cwr.corpus import binary
from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.corpus.existing import describe_preprocessing
from fairseq_cwr.decoding.options import get_preprocessing_config
from fairseq_cwr.errors import InputError
from fairseq_cwr.experiment.config import prefix_errors
from fairseq_cwr.experiment.flags import StrictArgumentParser, to_args
from fairseq_cwr.experiment.inference import parse_options
from fairseq_cwr.experiment.run import Run
from fairseq_cwr.scoring import METRICS
from fairseq_cwr.scoring.inputs import Document
from fairseq_cwr.scoring.segment_statistics import build_scorer
from fairseq_cwr.scoring.text_checks import find_form_mismatches, find_marks, find_text_problems
from fairseq_cwr.scoring.text_settings import choose_settings
from fairseq_cwr.textfile import read_lines


def check_commands(runs: Sequence[Run]) -> None:
    """Raise `InputError` if a training, export, decoding or scoring option of `runs` is invalid."""
    for name, run in {run.entry.corpus: run for run in runs}.items():
        with prefix_errors(f"Corpus {name}"):
            parse_options(run, "translate" if run.study.task == "translation" else "predict")
            if run.study.average:
                parse_options(run, "export")
            settings, _ = choose_settings([], None, run.corpus.tokenize, False)
            build_scorer(METRICS["bleu"], settings)
    for run in {tuple(to_args(run.setting.flags)): run for run in runs}.values():
        with prefix_errors(f"System {run.entry.system}"):
            _check_training_args(run)


def check_scoring(run: Run, force: bool) -> None:
    """Raise `InputError` if the prepared translation corpus of `run` cannot be scored.

    With `force`, only a missing tokeniser or an invalid `preprocessing` is an error.
    """
    study, corpus = run.study, run.corpus
    targets = [_decode_targets(run)] if corpus.data else []
    for split in ("valid", "test"):
        if not (path := study.get_reference_path(corpus, split)).exists():
            continue
        references = [Document(f"the {split} reference", read_lines(path))]
        settings = corpus.choose_settings(references[0])
        for key in corpus.metrics:
            build_scorer(METRICS[key], settings)
        problems = [
            *find_text_problems([], references, settings, corpus.metrics),
            *find_marks(targets, [], settings.tokenizer == "none"),
            *find_form_mismatches(targets, references, settings),
        ]
        if problems and not force:
            raise InputError(
                f"{problems[0]} The corpus's `tokenize` and `preprocessing` set these options. "
                "Set `force_scoring: true` to score the text as it is."
            )


def _check_training_args(run: Run) -> None:
    # Deferred: fairseq takes seconds to import, and a finished study does not need it. Importing
    # the tasks package also registers the tasks, which --user-dir skips for an imported package.
    from fairseq import options

    from fairseq_cwr.tasks.config import NoiseSettings

    args = run.build_train_args()
    if not {"--arch", "-a"} & set(args):
        raise InputError("--arch is missing. Add it to `flags`.")
    parser = options.get_training_parser()
    # An abbreviated flag would neither override the full one nor be detected as reserved.
    vars(parser).update(error=StrictArgumentParser("fairseq-train").error, allow_abbrev=False)
    values = options.parse_args_and_arch(parser, args)
    NoiseSettings(values)
    if not (values.max_epoch or values.max_update or values.patience > 0 or values.stop_time_hours):
        raise InputError("Training would never end: add --max-epoch, --max-update or --patience.")
    if run.study.keep_checkpoints != "none" or run.read_training():
        return
    if "--keep-best-checkpoints" in args:
        raise InputError("--keep-best-checkpoints needs `keep_checkpoints: last` or `all`.")
    if "--best-checkpoint-metric" in args and run.study.average and values.patience <= 0:
        raise InputError(
            f"--best-checkpoint-metric has no effect with `average: {run.study.average}`, which "
            "uses the last checkpoints: remove one of them."
        )


def _decode_targets(run: Run) -> Document:
    """Return the data-bin's validation targets, postprocessed as translations are."""
    corpus = run.corpus
    options = parse_options(run, "export" if run.study.average else "translate")
    data = DataBin(run.study.get_data_bin(corpus), corpus.source, corpus.target)
    pieces = data.pieces[data.target]
    with chdir(run.study.root):
        preprocessing = describe_preprocessing(data, get_preprocessing_config(options))
        codec = preprocessing.load_codec(data.target)
    sentences = next(data.iter_blocks("valid", data.target)).tolist()
    lines = [codec.decode([pieces[i] for i in ids if i != binary.EOS]) for ids in sentences]
    return Document("the decoded target side of the data-bin", lines)
