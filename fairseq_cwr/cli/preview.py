"""`fairseq-cwr preview`: print sentences before and after each method, or a piece's candidates."""

import argparse
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from pathlib import Path

from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.corpus.labelled.data import METADATA_FILE, LabelledData
from fairseq_cwr.corpus.preview import MarkedPiece, Preview
from fairseq_cwr.errors import InputError
from fairseq_cwr.flag_names import format_flag
from fairseq_cwr.methods import (
    DEFAULT_CANDIDATE_MODE,
    DEFAULT_METHOD,
    METHOD_OPTION_KEYS,
    NO_METHOD,
    TOKEN_METHODS,
    Method,
    MethodChain,
    find_methods_using,
)
from fairseq_cwr.terminal import escape_unprintable
from fairseq_cwr.tokens.candidates import CANDIDATE_MODES
from fairseq_cwr.tokens.conventions import CONVENTIONS
from fairseq_cwr.tokens.ragged import Ragged

EXAMPLE: str = "fairseq-cwr preview data-bin --perturb-method cwr-l --perturb-rate 0.4"

_NOISY_METHODS = [method for method in TOKEN_METHODS.values() if method.adds_noise]
_RESEGMENTING_METHODS = [method for method in _NOISY_METHODS if method.resegments]
#: The methods on which each option has an effect.
_AFFECTED_METHODS = {
    "piece": [method for method in TOKEN_METHODS.values() if method.replaces_tokens],
    "seed": _NOISY_METHODS,
    "epoch": _NOISY_METHODS,
    **{key: find_methods_using(key) for key in METHOD_OPTION_KEYS},
}
#: argparse leaves these as None, so that a flag passed with its default value counts as explicit.
_DEFAULTS = {
    "top": 30,
    "epoch": 1,
    "seed": 1,
    "perturb_candidates": DEFAULT_CANDIDATE_MODE,
    "perturb_protect": "",
}
_DEFAULT_LINE_COUNT = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("data", help="a fairseq data-bin, or the output of prepare-labelled")
    parser.add_argument(
        "--lines", type=int, nargs="+", metavar="N", help="training lines to show (default: 1 2 3)"
    )
    parser.add_argument("--piece", help="list this piece's candidates instead of sentences")
    parser.add_argument(
        "--top", type=int, help=f"number of candidates to list (default: {_DEFAULTS['top']})"
    )
    parser.add_argument(
        "--epoch", type=int, help=f"epoch whose noise to show (default: {_DEFAULTS['epoch']})"
    )
    group = parser.add_argument_group("as for fairseq-train", "A flag without effect is rejected.")
    group.add_argument("-s", "--source-lang")
    group.add_argument("-t", "--target-lang")
    group.add_argument("--seed", type=int)
    group.add_argument(
        "--perturb-method",
        metavar="METHOD",
        action="append",
        help=f"{', '.join(TOKEN_METHODS)}, or a chain such as sr+cwr-l; may be repeated "
        f"(default: each method, or {DEFAULT_METHOD.name} with --piece)",
    )
    for key in dict.fromkeys(method.rate_key for method in _NOISY_METHODS):
        group.add_argument(format_flag(str(key)), type=float)
    group.add_argument("--perturb-typo-alpha", type=float)
    group.add_argument("--perturb-candidates", choices=CANDIDATE_MODES)
    group.add_argument("--perturb-protect")
    group.add_argument("--perturb-subwords", choices=CONVENTIONS)
    for key in dict.fromkeys(method.model_key for method in _RESEGMENTING_METHODS):
        group.add_argument(format_flag(str(key)), type=Path)


def run(args: argparse.Namespace) -> None:
    """Print perturbed training sentences, or the candidates of `args.piece`."""
    explicit_args = {key: value for key, value in vars(args).items() if value is not None}
    args = argparse.Namespace(**vars(args) | _DEFAULTS | explicit_args)
    preview = _load_preview(args)
    chains = _select_chains(args, preview)
    methods = list(dict.fromkeys(m for chain in chains for m in chain.methods or [NO_METHOD]))
    _reject_ineffective_flags(explicit_args, methods)
    if args.piece is None:
        _print_sentences(preview, args.lines, chains)
    else:
        for method in methods:
            if method.replaces_tokens:
                _print_candidates(preview, args.piece, method, max(args.top, 0))


def _load_preview(args: argparse.Namespace) -> Preview:
    convention, protected = args.perturb_subwords, args.perturb_protect.split()
    iter_blocks: Callable[[], Iterable[Ragged]]
    find_model: Callable[[str], Path | None]
    if is_labelled := Path(args.data, METADATA_FILE).exists():
        if args.source_lang or args.target_lang:
            raise InputError(f"-s and -t have no effect on labelled data {args.data}: remove them.")
        labelled_data = LabelledData(Path(args.data))
        iter_blocks = partial(iter, [labelled_data.read_sentences("train")])
        vocabulary = labelled_data.tokenizer.build_vocabulary(convention, protected)
        find_model = labelled_data.find_subword_model
    else:
        data_bin = DataBin(args.data, args.source_lang, args.target_lang)
        iter_blocks = partial(data_bin.iter_blocks, "train", data_bin.source)
        vocabulary = data_bin.build_vocabulary(data_bin.source, convention, protected)
        find_model = partial(data_bin.find_subword_model, data_bin.source)
    model_paths = {
        method: vars(args)[str(method.model_key)] or find_model(str(method.convention))
        for method in _RESEGMENTING_METHODS
    }
    rates = {method: vars(args)[str(method.rate_key)] for method in _NOISY_METHODS}
    return Preview(
        iter_blocks,
        vocabulary,
        rates={method: rate for method, rate in rates.items() if rate is not None},
        is_translation=not is_labelled,
        candidate_mode=args.perturb_candidates,
        seed=args.seed,
        epoch=args.epoch,
        model_paths={method: path for method, path in model_paths.items() if path},
        extra_arguments={m: m.select_extra_arguments(vars(args)) for m in _RESEGMENTING_METHODS},
    )


def _select_chains(args: argparse.Namespace, preview: Preview) -> list[MethodChain]:
    default_names = [
        name
        for name, method in TOKEN_METHODS.items()
        if method in preview.model_paths or not method.resegments
    ]
    names = args.perturb_method or (default_names if args.piece is None else [DEFAULT_METHOD.name])
    return [MethodChain.parse(name, "--perturb-method") for name in names]


def _reject_ineffective_flags(explicit_keys: Collection[str], methods: Sequence[Method]) -> None:
    """Raise `InputError` if an explicit flag would not change the output for any of `methods`."""
    has_piece = "piece" in explicit_keys
    for key in ("lines", "seed", "epoch", "perturb_rate") if has_piece else ("top",):
        if key in explicit_keys:
            preposition = "with" if has_piece else "without"
            raise InputError(f"{format_flag(key)} has no effect {preposition} --piece: remove it.")
    for key, affected_methods in _AFFECTED_METHODS.items():
        if key in explicit_keys and set(methods).isdisjoint(affected_methods):
            raise InputError(
                f"{format_flag(key)} has no effect on {_join_names(methods)}: remove it, or pass "
                f"one of {_join_names(affected_methods)} as --perturb-method."
            )


def _join_names(methods: Iterable[Method]) -> str:
    return ", ".join(method.name for method in methods)


def _print_sentences(
    preview: Preview, line_numbers: Sequence[int] | None, chains: Sequence[MethodChain]
) -> None:
    if not line_numbers:
        first_block = next(iter(preview.iter_blocks()))
        line_numbers = range(1, min(_DEFAULT_LINE_COUNT, len(first_block)) + 1)
    indices = [line_number - 1 for line_number in line_numbers]
    sentences_by_method = {
        chain.name: preview.perturb_sentences(chain, indices)
        for chain in dict.fromkeys([MethodChain(), *chains])
    }
    name_width = max(6, *map(len, sentences_by_method))
    for position, line_number in enumerate(line_numbers):
        print(f"Line {line_number}")
        for name, sentences in sentences_by_method.items():
            print(f"  {name:{name_width}} {_format_sentence(sentences[position])}")


def _format_sentence(sentence: Iterable[MarkedPiece]) -> str:
    """Join the pieces, with the changed ones in brackets and, on a terminal, in bold."""
    changed_template = "\033[1m[{}]\033[0m" if sys.stdout.isatty() else "[{}]"
    return " ".join(
        (changed_template if is_changed else "{}").format(escape_unprintable(piece))
        for piece, is_changed in sentence
    )


def _print_candidates(preview: Preview, name: str, method: Method, max_count: int) -> None:
    for piece, candidates in preview.list_candidates(name, method).items():
        print(f"Under {method.name}, a selected {escape_unprintable(piece)} becomes")
        for candidate, probability in candidates[:max_count]:
            print(f"  {probability:9.4%}  {escape_unprintable(candidate)}")
        if omitted := [probability for _, probability in candidates[max_count:]]:
            print(f"  {sum(omitted):9.4%}  one of {len(omitted):,} others")
