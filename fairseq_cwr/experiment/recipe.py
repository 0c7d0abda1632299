"""Generate an IWSLT study, the paper's setup or a variant of it: its text and its config file."""

import shlex
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

import yaml

from fairseq_cwr.atomic import write_text_atomically
from fairseq_cwr.corpus.checks.findings import check_corpus, format_allow_flag
from fairseq_cwr.corpus.iwslt import plain_text
from fairseq_cwr.corpus.iwslt.releases import Release
from fairseq_cwr.corpus.parallel import find_language_file
from fairseq_cwr.corpus.splits import SPLITS
from fairseq_cwr.errors import InputError
from fairseq_cwr.experiment import paper
from fairseq_cwr.experiment.checksums import PathHasher, compute_key
from fairseq_cwr.experiment.flags import Flags, merge_flags, parse_flags, to_args
from fairseq_cwr.experiment.method_flags import (
    BASELINE_FLAGS,
    METHOD_FLAGS,
    RATE_FLAGS,
    find_inapplicable_flags,
)
from fairseq_cwr.experiment.recommended import RECOMMENDED_FLAGS
from fairseq_cwr.methods import DEFAULT_METHOD, METHODS, NO_METHOD, Method
from fairseq_cwr.textfile import iter_lines


class System(NamedTuple):
    """A method, with the rate and the further flags that a recipe gives it by default."""

    method: Method
    rate: float | None = None
    flags: str = ""
    is_bidirectional: bool = False


_SIMCUT = System(
    METHODS["wd"],
    0.05,
    "--perturb-target-rate 0.05 --consistency-weight 3 --consistency-form one-way",
)
#: The systems that a recipe can train. R-Drop and SimCut have their published settings.
SYSTEMS = {name: System(method) for name, method in METHODS.items()} | {
    "recommended": System(NO_METHOD, flags=RECOMMENDED_FLAGS, is_bidirectional=True),
    "r-drop": System(NO_METHOD, flags="--consistency-weight 2.5"),
    "simcut": _SIMCUT,
    "bi-simcut": _SIMCUT._replace(is_bidirectional=True),
}
#: The recipes count epochs, of which these are about half. Bi-SimCut's authors give no number.
BIDIRECTIONAL_UPDATES, SMALL_BIDIRECTIONAL_UPDATES = 50_000, 400
DEFAULT_SYSTEMS = (NO_METHOD.name, DEFAULT_METHOD.name)
#: Expands to the paper's nine methods.
ALL_SYSTEMS = "all"

_SMALL_FLAGS = """--share-all-embeddings --encoder-normalize-before --decoder-normalize-before
    --encoder-layers 1 --encoder-embed-dim 64 --encoder-ffn-embed-dim 128
    --decoder-layers 1 --decoder-embed-dim 64 --decoder-ffn-embed-dim 128
    --lr 0.01 --warmup-updates 100 --dropout 0.1 --max-tokens 768 --max-epoch 6 --num-workers 0"""

#: Version 0.1.0 wrote this first line, which has no checksum.
_LEGACY_HEADER = "# `fairseq-cwr recipe` writes this file anew each time: edit a copy."


@dataclass(frozen=True, kw_only=True)
class TextSource:
    """The origin of a recipe's text. Without `path` and `prefixes`, it is downloaded."""

    #: A local copy of the release.
    path: Path | None
    #: The file prefix of each split, for text that is already split.
    prefixes: Mapping[str, Path]
    mirror: str | None
    skip_checksums: bool

    def validate_options(self) -> None:
        """Raise `InputError` if the fields conflict, or `path` does not exist."""
        if self.prefixes and (self.path or len(self.prefixes) < len(SPLITS)):
            raise InputError("Give --train, --valid and --test together, and without --from.")
        if self.skip_checksums and not self.path:
            raise InputError("--skip-checksums has no effect without --from: remove it.")
        if self.path and not self.path.exists():
            raise InputError(f"--from {self.path} does not exist.")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The options of a generated study."""

    release: Release
    output_directory: Path
    directions: Sequence[str]
    #: Keys of `SYSTEMS`, or `ALL_SYSTEMS`. The first is the baseline.
    methods: Sequence[str]
    #: Empty for seeds 1 to 3, or seed 1 if `small`.
    seeds: Sequence[int]
    #: Empty for the rates of the paper's Table 4.
    rates: Sequence[float]
    #: 10,000 BPE merges on tokenised text, instead of the paper's SentencePiece.
    bpe: bool
    small: bool
    train_args: Sequence[str]
    #: The corpus checks that the user overrides.
    allowed_checks: Sequence[str]

    @property
    def text_directory(self) -> Path:
        """The directory of the cleaned splits."""
        return self.output_directory.resolve() / f"text{self._variant_suffix}"

    @property
    def config_path(self) -> Path:
        """The generated config file."""
        return self.output_directory / f"study{self._variant_suffix}.yaml"

    @property
    def study_directory(self) -> Path:
        """The output directory of the study."""
        return self.config_path.with_suffix("")

    @property
    def _variant_suffix(self) -> str:
        return "-bpe" * self.bpe + "-small" * self.small

    def write_files(self, source: TextSource, on_progress: Callable[[str], None]) -> None:
        """Write `text_directory` and `config_path`, without overwriting the user's edits."""
        config = yaml.safe_dump(self._build_config(), sort_keys=False, allow_unicode=True)
        self._check_config_unedited()
        self._write_text(source, on_progress)
        if backup_path := _write_config(self.config_path, config):
            on_progress(f"The previous config is kept as {backup_path}.")

    def _write_text(self, source: TextSource, on_progress: Callable[[str], None]) -> None:
        """Write the cleaned splits. Existing ones are kept unless `source` has other contents."""
        source.validate_options()
        release, directory = self.release, self.text_directory
        split_files = [
            find_language_file(prefix, language)
            for prefix in source.prefixes.values()
            for language in release.languages
        ]
        input_paths = [source.path] if source.path else split_files
        hasher = PathHasher(Path(), ignored_paths=[self.output_directory.resolve()])
        origin = compute_key(*map(hasher.hash_path, input_paths))
        previous_origin = plain_text.read_origin(directory)
        if previous_origin and (previous_origin == origin or not input_paths):
            return
        plain_text.check_replaceable(directory)
        if source.prefixes:
            splits = plain_text.load_presplit_text(release, source.prefixes, tokenised=self.bpe)
        elif source.path:
            splits = plain_text.load_release(
                release,
                source.path,
                self.output_directory,
                tokenised=self.bpe,
                skip_checksums=source.skip_checksums,
                report_progress=on_progress,
            )
        else:
            splits = plain_text.download_and_load_release(
                release,
                source.mirror,
                self.output_directory / "downloads",
                tokenised=self.bpe,
                report_progress=on_progress,
            )
        if source.prefixes or source.skip_checksums:
            check_corpus(splits, release.languages, self.allowed_checks)
        if self.small:
            splits = plain_text.select_small_subset(splits)
        plain_text.write_splits(release, splits, directory, origin)

    def _check_config_unedited(self) -> None:
        """Raise `InputError` if `config_path` exists and does not match its header's checksum."""
        if not (path := self.config_path).exists():
            return
        header, config = _read_header_and_config(path)
        if header not in (_LEGACY_HEADER, _format_header(config)):
            args = ["experiment", str(path), "--out", str(self.study_directory), "--root", "."]
            raise InputError(
                f"{path} was edited, and `recipe` would overwrite it: run it with "
                f"`fairseq-cwr {shlex.join(args)}`, or rename it to generate a new one."
            )

    def _build_config(self) -> dict[str, object]:
        systems = [
            system
            for name in self.methods
            for system in (paper.METHODS if name == ALL_SYSTEMS else [name])
        ]
        for system in systems:
            convention = SYSTEMS[system].method.convention
            if convention not in (None, "subword-nmt" if self.bpe else "sentencepiece"):
                raise InputError(
                    f"{system} samples from a {convention} model: "
                    f"{'remove' if self.bpe else 'add'} --bpe, or remove {system}."
                )
        user_flags = self._parse_train_args()
        token_flags = {
            name: values for name, values in user_flags.items() if name.startswith("--perturb")
        }
        shared_flags = merge_flags(
            parse_flags(paper.FLAGS),
            parse_flags("--share-all-embeddings" * self.bpe),
            parse_flags(_SMALL_FLAGS * self.small),
            user_flags | dict.fromkeys(token_flags),
        )
        flags_by_system = {system: _select_token_flags(system, token_flags) for system in systems}
        if unused := set(token_flags).difference(*flags_by_system.values()):
            raise InputError(f"{min(unused)} has no effect on --methods {' '.join(systems)}.")
        return {
            "title": self.release.title + ", 10k BPE" * self.bpe + ", small" * self.small,
            "corpora": {direction: self._build_corpus(direction) for direction in self.directions},
            "flags": shlex.join(to_args(shared_flags)),
            "seeds": list(self.seeds or ([1] if self.small else [1, 2, 3])),
            **({"average": 2 if self.small else 10} if self.bpe else {}),
            "systems": {
                system: self._build_system(system, flags, user_flags)
                for system, flags in flags_by_system.items()
            },
        }

    def _parse_train_args(self) -> Flags:
        try:
            flags = parse_flags(self.train_args)
        except ValueError as error:
            raise InputError(f"After --, {error}.") from None
        if {"--perturb-method", *RATE_FLAGS} & set(flags):
            raise InputError("Give methods with --methods and rates with --rates, before the --.")
        return flags

    def _build_corpus(self, direction: str) -> dict[str, object]:
        source, target = direction.split("-")
        flags = parse_flags(paper.PREPARE_FLAGS + " --lowercase" * self.release.lowercase)
        flags["--shrink-vocab"] = ()
        if self.bpe:
            flags = parse_flags("--subwords subword-nmt --vocab-size 10000")
        if self.small:
            flags["--vocab-size"] = (str(self.release.small_vocab_size),)
        # A published split must not be changed. `_write_text` checks text from other sources.
        flags |= dict.fromkeys(map(format_allow_flag, ["misaligned", *self.allowed_checks]), ())
        return {
            "source": source,
            "target": target,
            **{split: str(self.text_directory / split) for split in SPLITS},
            "prepare": shlex.join(to_args(flags)),
            **({"tokenize": "none"} if self.bpe else {}),
        }

    def _build_system(self, name: str, flags: Flags, user_flags: Flags) -> dict[str, object]:
        system = SYSTEMS[name]
        config: dict[str, object] = {"method": system.method.name}
        if system.method.adds_noise and (rates := self._choose_rates(name)):
            config["rates"] = rates
        defaults = parse_flags(system.flags)
        if system.is_bidirectional:
            update_count = SMALL_BIDIRECTIONAL_UPDATES if self.small else BIDIRECTIONAL_UPDATES
            defaults["--bidirectional-updates"] = (str(update_count),)
        flags = {flag: user_flags.get(flag, values) for flag, values in defaults.items()} | flags
        if flags:
            config["flags"] = shlex.join(to_args(flags))
        return config

    def _choose_rates(self, name: str) -> list[float] | dict[str, float | None]:
        if self.rates:
            return list(self.rates)
        if name in paper.METHODS:
            return {pair: paper.PUBLISHED[pair, name].rate for pair in self.directions}
        return [rate] if (rate := SYSTEMS[name].rate) else []


def _select_token_flags(system: str, flags: Flags) -> Flags:
    """Return the `--perturb-*` flags among `flags` that have an effect on `system`."""
    system_flags = merge_flags(BASELINE_FLAGS, METHOD_FLAGS[SYSTEMS[system].method.name], flags)
    return merge_flags(flags, dict.fromkeys(find_inapplicable_flags(system_flags, flags)))


def _write_config(path: Path, config: str) -> Path | None:
    """Write `config` under a header with its checksum, and return the path of any backup.

    A different file with `_LEGACY_HEADER` is backed up, since its edits cannot be detected.
    """
    config, backup_path = config.rstrip(), None
    if path.exists():
        header, previous_config = _read_header_and_config(path)
        if header == _LEGACY_HEADER and previous_config != config:
            candidates = (Path(f"{path}.{number}.bak") for number in count(1))
            backup_path = next(candidate for candidate in candidates if not candidate.exists())
            shutil.copyfile(path, backup_path)
    write_text_atomically(path, f"{_format_header(config)}\n{config}\n")
    return backup_path


def _read_header_and_config(path: Path) -> tuple[str, str]:
    header, _, config = "\n".join(iter_lines(path)).partition("\n")
    return header, config.rstrip()


def _format_header(config: str) -> str:
    return f"# Generated by `fairseq-cwr recipe`. Checksum: {compute_key(config)}"
