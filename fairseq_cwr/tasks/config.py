"""The noise flags shared by both tasks: their declaration, defaults and validation."""

import math
from dataclasses import dataclass, field, fields, replace
from types import SimpleNamespace
from typing import Any

from fairseq.dataclass import FairseqDataclass
from omegaconf import II

from fairseq_cwr.embedding import ConsistencyLoss, FreeLB, PassPlan
from fairseq_cwr.embedding.noise import build_embedding_noise
from fairseq_cwr.errors import InapplicableFlagError, InputError
from fairseq_cwr.flag_names import format_flag
from fairseq_cwr.methods import (
    DEFAULT_ALPHA,
    DEFAULT_CANDIDATE_MODE,
    DEFAULT_EMBEDDING_RATE,
    DEFAULT_MERGE_DROPOUT,
    DEFAULT_METHOD,
    DEFAULT_TOKEN_RATE,
    DEFAULT_TYPO_RATE,
    EMBEDDING_METHODS,
    METHOD_OPTION_KEYS,
    NO_METHOD,
    RATE_KEYS,
    TOKEN_METHODS,
    MethodChain,
    find_methods_using,
    format_method_names,
    get_default_method,
)
from fairseq_cwr.tasks.schedule import UNSCHEDULED_EPOCH, Schedule
from fairseq_cwr.tokens.candidates import CANDIDATE_MODES
from fairseq_cwr.tokens.conventions import CONVENTIONS


def make_field(default: object, description: str) -> Any:
    """Return a config field whose help text shows `default`."""
    suffix = "" if default in (None, "") or default is False else f" (default: {default})"
    metadata = {"help": description + suffix, "effective_default": default}
    return field(default=default, metadata=metadata)


def make_optional_field(default: object, description: str) -> Any:
    """Return a field that is None unless set, so that passing `default` itself is detectable."""
    return field(default=None, metadata=make_field(default, description).metadata)


def interpolate_field(key: str) -> Any:
    """Return a field that mirrors `key` of fairseq's config.

    The field must have the name of the last component of `key`. Under any other name, a bool
    would always be true.
    """
    return field(default=II(key))


def _format_methods_using(key: str) -> str:
    return format_method_names(find_methods_using(key))


def _format_translation_rates(key: str) -> str:
    return "".join(
        f"; in translation, {method.name} defaults to {method.translation_rate}"
        for method in find_methods_using(key)
        if method.translation_rate
    )


@dataclass
class NoiseConfig(FairseqDataclass):
    """The noise flags as parsed. `NoiseSettings` validates them and applies their defaults."""

    perturb_method: str | None = make_field(
        None,
        f"{format_method_names(TOKEN_METHODS.values())}, or a resegmentation and another method, "
        f"as in sr+cwr-l (default: {DEFAULT_METHOD.name}, "
        f"or {NO_METHOD.name} with --embed-noise or --freelb-steps)",
    )
    perturb_rate: float | None = make_optional_field(
        DEFAULT_TOKEN_RATE,
        "probability that a source token is selected" + _format_translation_rates("perturb_rate"),
    )
    perturb_target_rate: float = make_field(
        0.0, "probability that a token of the decoder input is selected"
    )
    perturb_candidates: str | None = make_optional_field(
        DEFAULT_CANDIDATE_MODE,
        f"for {_format_methods_using('perturb_candidates')}: {' or '.join(CANDIDATE_MODES)}",
    )
    perturb_alpha: float | None = make_optional_field(
        DEFAULT_ALPHA,
        f"for {_format_methods_using('perturb_alpha')}: SentencePiece's alpha; smaller is noisier",
    )
    perturb_target_alpha: float | None = make_field(
        None,
        f"for {_format_methods_using('perturb_target_alpha')}: also sample the segmentation of "
        "the target, with this alpha",
    )
    perturb_sentencepiece_model: str | None = make_field(
        None,
        f"for {_format_methods_using('perturb_sentencepiece_model')}: the unigram model "
        "(default: the one that `fairseq-cwr prepare` saved with the data)",
    )
    perturb_merge_dropout: float | None = make_optional_field(
        DEFAULT_MERGE_DROPOUT,
        f"for {_format_methods_using('perturb_merge_dropout')}: probability of skipping a merge",
    )
    perturb_target_merge_dropout: float = make_field(
        0.0,
        f"for {_format_methods_using('perturb_target_merge_dropout')}: the same for the target",
    )
    perturb_bpe_codes: str | None = make_field(
        None,
        f"for {_format_methods_using('perturb_bpe_codes')}: the codes that segmented the data "
        "(default: those that `fairseq-cwr prepare` saved with it)",
    )
    perturb_typo_rate: float | None = make_optional_field(
        DEFAULT_TYPO_RATE,
        f"for {_format_methods_using('perturb_typo_rate')}: probability that a word gets a typo",
    )
    perturb_typo_alpha: float | None = make_field(
        None,
        f"for {_format_methods_using('perturb_typo_alpha')}: also sample the segmentation of "
        "every word, as --perturb-alpha does",
    )
    perturb_protect: str = make_field(
        "", "space-separated pieces that are neither replaced nor sampled"
    )
    perturb_subwords: str | None = make_field(
        None,
        f"subword convention: {', '.join(CONVENTIONS)} (default: detected from each dictionary)",
    )
    perturb_both_views: bool = make_field(
        False, "with --consistency-weight: give the first view independent token noise too"
    )
    perturb_schedule: str = make_field(
        "",
        "EPOCH:FACTOR,... scales the selection and embedding rates, and is the "
        "probability that a sentence is resegmented. Factors are from 0 to 1, linear "
        "between the listed epochs and constant outside them",
    )

    embed_noise: str = make_field(NO_METHOD.name, format_method_names(EMBEDDING_METHODS.values()))
    embed_noise_rate: float | None = make_optional_field(
        DEFAULT_EMBEDDING_RATE,
        "probability that an embedding element is selected"
        + _format_translation_rates("embed_noise_rate"),
    )
    embed_noise_steps: int | None = make_optional_field(
        1, "number of noisy passes after the clean pass, 2 or 3 in the RPN paper"
    )
    embed_noise_only: bool = make_field(False, "skip the clean pass")
    embed_noise_chained: bool = make_field(
        False, "with 2 or more noisy passes: derive each copy from the previous one"
    )
    embed_noise_scope: str | None = make_optional_field(
        "batch",
        f"for {_format_methods_using('embed_noise_scope')}: "
        "batch or sentence, the range within which values move",
    )
    embed_noise_salt: str | None = make_optional_field(
        "max",
        f"for {_format_methods_using('embed_noise_salt')}: "
        "the salt value, max (the batch maximum) or one",
    )
    embed_noise_target: bool = make_field(
        False,
        "also apply embedding noise and FreeLB to the decoder input, which is otherwise "
        "clean even with --share-all-embeddings",
    )

    freelb_steps: int = make_field(
        0, "number of FreeLB passes, 3 in the RPN paper; 0 disables FreeLB"
    )
    freelb_step_size: float | None = make_optional_field(
        1e-4, "norm of a FreeLB ascent step, per sentence"
    )
    freelb_init_range: float | None = make_optional_field(
        1e-2, "half-width of the uniform distribution that initialises FreeLB's offset"
    )
    freelb_max_norm: float | None = make_field(None, "maximum norm of FreeLB's offset")

    consistency_weight: float = make_field(
        0.0,
        "weight of the divergence between the clean and the noisy output; 0 disables it. "
        "It needs a cross-entropy criterion, and excludes FreeLB and several noisy passes",
    )
    consistency_form: str | None = make_optional_field("symmetric", "symmetric or one-way")
    consistency_schedule: str = make_field(
        "", "EPOCH:FACTOR,... scales --consistency-weight, linearly between the listed epochs"
    )

    seed: int = interpolate_field("common.seed")
    train_subset: str = interpolate_field("dataset.train_subset")


_NOISE_FIELDS = [
    config_field
    for config_field in fields(NoiseConfig)
    if config_field.name.startswith(("perturb_", "embed_noise", "freelb_", "consistency_"))
]
_DEFAULTS = {item.name: item.metadata["effective_default"] for item in _NOISE_FIELDS}
_CHOICES = {
    "perturb_candidates": tuple(CANDIDATE_MODES),
    "perturb_subwords": tuple(CONVENTIONS),
    "embed_noise": tuple(EMBEDDING_METHODS),
}
_PROBABILITY_KEYS = (
    "perturb_rate",
    "perturb_target_rate",
    "perturb_merge_dropout",
    "perturb_target_merge_dropout",
    "perturb_typo_rate",
    "embed_noise_rate",
)


def get_explicit_flags(cfg: Any) -> dict[str, Any]:
    """Return the noise flags set in `cfg`, by key. A value that means "off" counts as unset."""
    return {
        item.name: value
        for item in _NOISE_FIELDS
        if (value := getattr(cfg, item.name, None)) not in (None, item.default)
    }


class NoiseSettings:
    """The validated noise configuration of a run.

    The constructor raises `InputError` for an invalid value, and `InapplicableFlagError` for a
    flag that has no effect with the others.

    Attributes:
        values: Every noise flag's effective value, as attributes named by config key.
        chain: The token methods. Its selection is `NO_METHOD` if both selection rates are 0.
        embedding_method: The method selected by `--embed-noise`.
        default_rate_methods: The selected methods whose rate flag is not set, by that flag's key.
        perturbs_embeddings: Whether embedding noise or FreeLB is enabled.
        unmet_requirements: For each key that would have no effect, the flags that it needs.
        noise_schedule: The factor of the amount of noise in each epoch.
    """

    def __init__(self, cfg: NoiseConfig, is_translation: bool = False) -> None:
        explicit_flags = get_explicit_flags(cfg)
        self.values = values = SimpleNamespace(**_DEFAULTS | explicit_flags)
        _validate_values(vars(values))
        self.embedding_method = EMBEDDING_METHODS[values.embed_noise]
        self.perturbs_embeddings = self.embedding_method.adds_noise or values.freelb_steps != 0
        self.chain = MethodChain.parse(
            values.perturb_method or get_default_method(self.perturbs_embeddings).name,
            "--perturb-method",
        )
        self.default_rate_methods = {
            method.rate_key: method
            for method in (*self.chain.methods, self.embedding_method)
            if method.rate_key and method.rate_key not in explicit_flags
        }
        for key, method in self.default_rate_methods.items():
            setattr(values, key, method.get_default_rate(is_translation))
        if not (values.perturb_rate or values.perturb_target_rate):
            self.chain = replace(self.chain, selection=NO_METHOD)
        self.unmet_requirements = self._find_unmet_requirements()
        self._validate_combination(explicit_flags)
        self.noise_schedule = Schedule.parse(values.perturb_schedule, "--perturb-schedule")
        self._consistency_schedule = Schedule.parse(
            values.consistency_schedule, "--consistency-schedule"
        )
        # The constructors validate the remaining values.
        self.build_plan(UNSCHEDULED_EPOCH)
        self.build_consistency(UNSCHEDULED_EPOCH)

    @property
    def samples_target(self) -> bool:
        """Whether the segmentation of the target is sampled."""
        key = self.chain.segmentation.target_rate_key
        return bool(key and getattr(self.values, key))

    def to_record(self) -> dict[str, object]:
        """Return the flags that affect training. Runs with equal records get the same noise.

        Rates are included even at their default, so that changing a default cannot alter a
        resumed run unnoticed.
        """
        model_key = self.chain.segmentation.model_key
        omitted_keys = {*self.unmet_requirements, "perturb_method", model_key}
        return {"perturb_method": self.chain.name} | {
            key: value
            for key, value in vars(self.values).items()
            if key not in omitted_keys and (key in RATE_KEYS or value != _DEFAULTS[key])
        }

    def _find_unmet_requirements(self) -> dict[str, str]:
        values, has_noise = self.values, self.embedding_method.adds_noise
        # Each rule: keys, whether they have an effect, and what they need otherwise.
        rules = [
            (["embed_noise_steps"], has_noise, "--embed-noise"),
            (
                ["embed_noise_only"],
                has_noise and not values.freelb_steps,
                "--embed-noise without --freelb-steps, which has no clean pass",
            ),
            (
                ["embed_noise_chained"],
                has_noise and values.embed_noise_steps > 1,
                "--embed-noise with --embed-noise-steps 2 or more",
            ),
            (["embed_noise_target"], self.perturbs_embeddings, "--embed-noise or --freelb-steps"),
            (["freelb_init_range"], values.freelb_steps, "--freelb-steps"),
            (
                ["freelb_step_size", "freelb_max_norm"],
                values.freelb_steps > 1,
                "--freelb-steps 2 or more",
            ),
            (
                ["consistency_form", "consistency_schedule"],
                values.consistency_weight,
                "a --consistency-weight above 0",
            ),
            (
                ["perturb_both_views"],
                values.consistency_weight and self.chain.methods,
                "a --consistency-weight above 0 and a --perturb-method other than none",
            ),
            (
                ["perturb_schedule"],
                has_noise or self.chain.methods,
                "--embed-noise or a --perturb-method other than none",
            ),
        ]
        unmet = {
            key: requirement for keys, is_met, requirement in rules if not is_met for key in keys
        }
        selected_methods = {*self.chain.methods, self.embedding_method}
        names = {"perturb_method": self.chain.name, "embed_noise": self.embedding_method.name}
        for key in METHOD_OPTION_KEYS:
            methods = find_methods_using(key)
            selector_key = methods[0].selector_key
            if selected_methods.isdisjoint(methods):
                unmet[key] = (
                    f"{format_flag(selector_key)} {format_method_names(methods)} "
                    f"(the effective method is {names[selector_key]})"
                )
        return unmet

    def _validate_combination(self, explicit_flags: dict[str, Any]) -> None:
        for key, value in explicit_flags.items():
            # A rate of 0 disables token noise, which is consistent with every method.
            if key in self.unmet_requirements and (key, value) != ("perturb_rate", 0):
                raise InapplicableFlagError(
                    f"{format_flag(key)} needs {self.unmet_requirements[key]}.", key=key
                )
        for key in ("freelb_steps", "embed_noise_steps", "embed_noise_only"):
            if self.values.consistency_weight and getattr(self.values, key) != _DEFAULTS[key]:
                raise InputError(
                    "--consistency-weight compares the clean pass with one noisy pass, so it "
                    f"does not combine with {format_flag(key)}. Remove one of the two."
                )

    def build_consistency(self, epoch: int) -> ConsistencyLoss | None:
        """Return the consistency loss of `epoch`, or None if the run has none."""
        if not (weight := self.values.consistency_weight):
            return None
        factor = self._consistency_schedule.get_factor(epoch)
        return ConsistencyLoss(weight * factor, self.values.consistency_form)

    def build_plan(self, epoch: int) -> PassPlan:
        """Return the forward and backward passes of a training step in `epoch`."""
        values = self.values
        rate = values.embed_noise_rate * self.noise_schedule.get_factor(epoch)
        noise = build_embedding_noise(
            self.embedding_method, vars(values) | {"embed_noise_rate": rate}
        )
        freelb = None
        if values.freelb_steps:
            freelb = FreeLB(
                values.freelb_steps,
                values.freelb_step_size,
                values.freelb_init_range,
                values.freelb_max_norm,
            )
        clean_pass = False if values.embed_noise_only else None
        return PassPlan(
            noise, values.embed_noise_steps, clean_pass, values.embed_noise_chained, freelb
        )


def _validate_values(values: dict[str, Any]) -> None:
    for key, choices in _CHOICES.items():
        if values[key] not in (None, *choices):
            raise InputError(
                f"Unknown {format_flag(key)} {values[key]!r}: choose from {', '.join(choices)}."
            )
    for key in _PROBABILITY_KEYS:
        if not 0 <= values[key] <= 1:
            raise InputError(f"{format_flag(key)} must be between 0 and 1, not {values[key]}.")
    for key in "perturb_alpha", "perturb_target_alpha", "perturb_typo_alpha":
        if values[key] is not None and not 0 < values[key] < math.inf:
            raise InputError(f"{format_flag(key)} must be above 0, not {values[key]}.")
