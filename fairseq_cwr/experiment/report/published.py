"""Look up the paper's result for a system, if its data and flags match the paper's.

The match is derived from the study, so a config cannot declare it.
"""

from functools import cache
from pathlib import Path

from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.corpus.iwslt.releases import RELEASES
from fairseq_cwr.experiment import paper
from fairseq_cwr.experiment.flags import Flags, get_flag_value, normalize_number, parse_flags
from fairseq_cwr.experiment.method_flags import RATE_FLAGS
from fairseq_cwr.experiment.study import Corpus, Entry, Study
from fairseq_cwr.textfile import read_lines

_MACHINE_FLAGS = ("--fp16", "--cpu", "--num-workers", "--log-interval", "--tensorboard-logdir")
#: The relative tolerance of the training set's size. The length filter depends on the tokeniser.
_SIZE_TOLERANCE = 0.02


def find_published_result(study: Study, entry: Entry) -> paper.PublishedResult | None:
    """Return the paper's result for `entry`, or None if the setups differ."""
    corpus = study.corpora[entry.corpus]
    methods = {get_flag_value(setting.flags, "--perturb-method") for setting in entry.settings}
    paper_flags = _normalize_flags(parse_flags(paper.FLAGS))
    is_paper_setup = (
        len(methods) == 1
        and study.average is None
        and study.processes == 1
        and study.decode in ([], ["--beam", "5"])
        and all(_normalize_flags(setting.flags) == paper_flags for setting in entry.settings)
        and _is_paper_corpus(study, corpus)
    )
    direction = f"{corpus.source}-{corpus.target}"
    return paper.PUBLISHED.get((direction, methods.pop())) if is_paper_setup else None


def _normalize_flags(flags: Flags) -> dict[str, list[str]]:
    """Return `flags` in canonical form, without the method, the rate and machine-specific flags."""
    return {
        name: [normalize_number(value.replace(" ", "")) for value in values or ()]
        for name, values in flags.items()
        if name not in ("--perturb-method", *RATE_FLAGS, *_MACHINE_FLAGS)
    }


def _is_paper_corpus(study: Study, corpus: Corpus) -> bool:
    for release in RELEASES.values():
        if set(release.languages) == {corpus.source, corpus.target}:
            reference = study.get_reference_path(corpus, "test")
            expected_flags = paper.PREPARE_FLAGS + " --lowercase" * release.lowercase
            return (
                parse_flags(corpus.prepare) == parse_flags(expected_flags)
                and corpus.tokenize is None
                and reference.exists()
                and len(read_lines(reference)) == release.test_pair_count
                and abs(_count_training_pairs(reference.parent) / release.train_pair_count - 1)
                <= _SIZE_TOLERANCE
            )
    return False


@cache
def _count_training_pairs(directory: Path) -> int:
    data = DataBin(directory)
    return sum(map(len, data.iter_blocks("train", data.source)))
