"""Choose the flags and the schedule of a model from the corpus, the machine and the time limit."""

import math
import time
from dataclasses import dataclass, replace

from fairseq_cwr.autotrain import sizes
from fairseq_cwr.autotrain.data import CorpusSize
from fairseq_cwr.autotrain.machine import UNCOMPILED_COST, Machine
from fairseq_cwr.autotrain.options import LR_SCHEDULER, TrainOptions
from fairseq_cwr.autotrain.schedule import Schedule, TimeBudget
from fairseq_cwr.autotrain.state import ModelRecord
from fairseq_cwr.experiment.flags import Flags, get_flag_value, merge_flags, parse_flags
from fairseq_cwr.experiment.method_flags import BASELINE_FLAGS, find_inapplicable_flags
from fairseq_cwr.experiment.recommended import build_recommended_flags

_BIDIRECTIONAL_FLAG, _NO_COMPILE_FLAG = "--bidirectional-updates", "--packed-no-compile"
_NOISE_PREFIXES = ("--perturb-", "--embed-noise", "--freelb-", "--consistency-")
_OPTIMIZER_FLAGS = parse_flags(
    f"""--optimizer adam --adam-betas (0.9,0.98) --lr-scheduler {LR_SCHEDULER}
    --criterion label_smoothed_cross_entropy --label-smoothing 0.1 --packed --store-ema"""
)
# Validation and saving follow --save-interval-updates, never the end of an epoch.
_RUNTIME_FLAGS = parse_flags(
    """--validate-interval 1000000 --save-interval 1000000 --keep-interval-updates 1
    --no-epoch-checkpoints --skip-invalid-size-inputs-valid-test --num-workers 0
    --distributed-world-size 1 --log-format json"""
)
#: A warm-up of a tenth of this is long enough to measure the speed, and so to correct the plan.
_MIN_PLANNED_UPDATES = 100
_MAX_VALIDATION_COUNT, _MAX_VALID_BATCH_COUNT = 20, 50
#: The tokens of a run's validations, as a fraction of its training tokens.
_VALIDATION_TOKEN_FRACTION = 0.05
#: The time to translate a token with beam search, relative to training on one. A model with few
#: updates repeats itself up to the output limit, so this is thrice the cost for a good model.
_TRANSLATION_COST = 6
#: The time of a baseline's update, relative to an update with two views.
_BASELINE_COST = 0.65


@dataclass(frozen=True)
class Planner:
    """Plans the models of one data-bin."""

    options: TrainOptions
    corpus: CorpusSize
    machine: Machine
    #: The architecture of the model that is fine-tuned, if any.
    architecture_flags: Flags | None = None

    def plan_model(
        self, deadline: float | None, *, has_baseline: bool = False, is_reversible: bool = False
    ) -> ModelRecord:
        """Return the best plan that is expected to be trained and evaluated by `deadline`.

        With `has_baseline`, time is left for the baseline. With `is_reversible`, every update is
        bidirectional.
        """
        row = sizes.get_size_row(self.corpus.pair_count)
        training = self._select_training(row)
        token_count = self._count_training_tokens(row, training)
        max_tokens, has_recipe = row.max_tokens, True

        def build_flags() -> Flags:
            return self._build_flags(training, max_tokens, has_recipe)

        def count_affordable_tokens() -> float:
            flags = self._choose_compilation(build_flags(), token_count, deadline, has_baseline)
            return self._count_affordable_tokens(flags, deadline, has_baseline)

        min_default_tokens = sizes.MIN_DEFAULT_RUN_FRACTION * token_count
        if not self._get_fixed_size() and count_affordable_tokens() < min_default_tokens:
            training = row.small
            token_count = self._count_training_tokens(row, training)
        min_token_count = min(token_count, sizes.MIN_RECIPE_PASSES * self.corpus.train_token_count)
        has_recipe = has_baseline or count_affordable_tokens() >= min_token_count
        if min(token_count, count_affordable_tokens()) < sizes.SHORT_RUN_UPDATES * max_tokens:
            max_tokens = sizes.SMALL_BATCH_TOKENS

        flags = build_flags()
        batch_tokens = _get_batch_tokens(flags)
        max_updates = _get_integer(flags, "--max-update", math.ceil(token_count / batch_tokens))
        token_count = max_updates * batch_tokens
        flags = self._choose_compilation(flags, token_count, deadline, has_baseline)
        affordable_count = math.floor(min(token_count, count_affordable_tokens()) / batch_tokens)
        total = max(affordable_count, min(max_updates, _MIN_PLANNED_UPDATES))
        schedule = self._build_schedule(total, training.model, has_recipe)
        if is_reversible:
            schedule = replace(schedule, bidirectional_updates=max_updates)
        flags = merge_flags(
            flags,
            self._build_validation_flags(total, batch_tokens),
            _RUNTIME_FLAGS,
            self.options.overrides,
            dict.fromkeys(schedule.to_flags()),
        )
        return ModelRecord(flags, [schedule], max_updates)

    def explain_short_run(self, model: ModelRecord) -> str | None:
        """Return a note if the time limit leaves `model` too few passes for the recipe."""
        total = model.schedules[-1].total_updates
        pass_count = total * _get_batch_tokens(model.flags) / self.corpus.train_token_count
        if total == model.max_updates or (
            pass_count >= sizes.MIN_RECIPE_PASSES and _count_views(model.flags) > 1
        ):
            return None
        consequence = (
            "the baseline may score higher" if _count_views(model.flags) > 1 else "it is left out"
        )
        return (
            f"--max-minutes allows about {pass_count:.1f} passes over the data. The recipe needs "
            f"{sizes.MIN_RECIPE_PASSES} at half the speed of plain training, so {consequence}."
        )

    def explain_long_run(self) -> str | None:
        """Return a note if the large model will train by default on a CPU, with no time limit."""
        if self.machine.has_gpu or self.options.max_minutes or self._get_fixed_size():
            return None
        row = sizes.get_size_row(self.corpus.pair_count)
        if self._select_training(row).model != sizes.LARGE_MODEL:
            return None
        return (
            "On a CPU, the default model can take hours. --size small is several times faster and "
            "scores lower; --max-minutes N trains the best model that fits."
        )

    def build_budget(self, flags: Flags, deadline: float, has_baseline: bool) -> TimeBudget:
        """Return the budget of a model with `flags`, after reserving time for the later stages."""
        model_count = 1 + has_baseline
        seconds = model_count * self.machine.evaluation_seconds
        seconds += has_baseline * self._estimate_compile_seconds(flags)
        test_cost = model_count * _TRANSLATION_COST * self.corpus.test_token_count
        return TimeBudget(
            deadline - seconds,
            reserved_updates=test_cost / (_count_views(flags) * _get_batch_tokens(flags)),
            reserved_fraction=has_baseline * (_BASELINE_COST if _count_views(flags) > 1 else 1),
        )

    def _select_training(self, row: sizes.SizeRow) -> sizes.Training:
        """Return the settings of `row` for a run without a time limit."""
        if size := self._get_fixed_size():
            return row.get_training(size)
        # With --monolingual, this model continues on more pairs than `row` is for.
        return row.large if self.options.monolingual_path else row.preferred or row.large

    def _get_fixed_size(self) -> str | None:
        """Return the size that --size names, or that suits the model that is fine-tuned."""
        if self.options.size or not self.architecture_flags:
            return self.options.size
        is_small = _get_width(self.architecture_flags) <= sizes.SMALL_MODEL.width
        return "small" if is_small else "large"

    def _count_training_tokens(self, row: sizes.SizeRow, training: sizes.Training) -> int:
        token_count = min(
            training.update_count * row.max_tokens,
            training.max_pass_count * self.corpus.train_token_count,
        )
        fraction = sizes.FINE_TUNING_PASS_FRACTION if self.architecture_flags else 1
        return math.ceil(token_count * fraction)

    def _build_flags(self, training: sizes.Training, max_tokens: int, has_recipe: bool) -> Flags:
        options, model, recipe = self.options, training.model, BASELINE_FLAGS
        if has_recipe:
            recipe = build_recommended_flags(0) | {_BIDIRECTIONAL_FLAG: None}
        architecture = self.architecture_flags or _build_architecture_flags(model)
        if "--arch" in options.overrides and not self.architecture_flags:
            architecture = {"--share-all-embeddings": ()}
        learning_rate = sizes.FINE_TUNING_LEARNING_RATE if options.init_path else None
        values = {
            "--dropout": training.dropout if has_recipe else sizes.SHORT_RUN_DROPOUT,
            "--max-tokens": max_tokens,
            "--lr": learning_rate or model.learning_rate,
            "--seed": options.seed,
        }
        flags = merge_flags(
            recipe,
            {"--arch": ("transformer",)},
            architecture,
            _OPTIMIZER_FLAGS,
            {name: (str(value),) for name, value in values.items()},
            {"--weight-decay": (str(training.weight_decay),) if training.weight_decay else None},
            options.overrides,
        )
        inapplicable = find_inapplicable_flags(flags, recipe.keys() - options.overrides.keys())
        return merge_flags(flags, dict.fromkeys(inapplicable))

    def _choose_compilation(
        self, flags: Flags, token_count: int, deadline: float | None, has_baseline: bool
    ) -> Flags:
        """Return `flags`, with compilation off if the run is too short to repay it."""
        if "--packed" not in flags or _NO_COMPILE_FLAG in self.options.overrides:
            return flags
        uncompiled = flags | {_NO_COMPILE_FLAG: ()}
        affordable_count = self._count_affordable_tokens(uncompiled, deadline, has_baseline)
        seconds = min(token_count, affordable_count) / self._estimate_tokens_per_second(uncompiled)
        is_repaid = seconds * (1 - 1 / UNCOMPILED_COST) > self.machine.compile_seconds
        return flags if is_repaid else uncompiled

    def _count_affordable_tokens(
        self, flags: Flags, deadline: float | None, has_baseline: bool
    ) -> float:
        if deadline is None:
            return math.inf
        batch_tokens = _get_batch_tokens(flags)
        speed = self._estimate_tokens_per_second(flags) / batch_tokens
        start_time = time.monotonic() + self._estimate_compile_seconds(flags)
        budget = self.build_budget(flags, deadline, has_baseline)
        return budget.count_updates(start_time, speed, 0) * batch_tokens

    def _estimate_compile_seconds(self, flags: Flags) -> float:
        return self.machine.compile_seconds if _is_compiled(flags) else 0

    def _estimate_tokens_per_second(self, flags: Flags) -> float:
        width = _get_width(flags)
        weight_count = width * self.corpus.vocab_size
        # The defaults are those of --arch transformer.
        for stack, attention_count in ("encoder", 1), ("decoder", 2):
            feed_forward_width = _get_integer(flags, f"--{stack}-ffn-embed-dim", 2048)
            layer_weight_count = width * (4 * attention_count * width + 2 * feed_forward_width)
            weight_count += _get_integer(flags, f"--{stack}-layers", 6) * layer_weight_count
        cost = _count_views(flags) * (1 if _is_compiled(flags) else UNCOMPILED_COST)
        return self.machine.estimate_tokens_per_second(weight_count) / cost

    def _build_schedule(self, total: int, model: sizes.ModelSize, has_recipe: bool) -> Schedule:
        flags: Flags = {"--warmup-updates": (str(min(model.max_warmup_updates, total // 10)),)}
        if has_recipe and self.corpus.has_joint_vocabulary:
            flags |= build_recommended_flags(total)
        flags |= self.options.overrides
        warmup_count = _get_integer(flags, "--warmup-updates", 0)
        return Schedule(total, warmup_count, _get_integer(flags, _BIDIRECTIONAL_FLAG, 0))

    def _build_validation_flags(self, total: int, batch_tokens: int) -> Flags:
        max_token_count = _MAX_VALID_BATCH_COUNT * batch_tokens
        token_count = min(self.corpus.valid_token_count, max_token_count)
        interval = max(
            total / _MAX_VALIDATION_COUNT, token_count / batch_tokens / _VALIDATION_TOKEN_FRACTION
        )
        is_truncated = self.corpus.valid_token_count > max_token_count
        return {
            "--save-interval-updates": (str(math.ceil(interval)),),
            "--max-valid-steps": (str(_MAX_VALID_BATCH_COUNT),) if is_truncated else None,
            "--disable-validation": None if token_count else (),
        }


def select_architecture_flags(model: ModelRecord) -> Flags:
    """Return the flags of `model` that define its shape."""
    prefixes = "--encoder-", "--decoder-", "--share-"
    return {name: values for name, values in model.flags.items() if name.startswith(prefixes)}


def plan_baseline(model: ModelRecord) -> ModelRecord:
    """Return the plan with the model and the final schedule of `model`, and without its recipe."""
    recipe_names = build_recommended_flags(0).keys()
    flags = {
        name: values
        for name, values in model.flags.items()
        if name not in recipe_names and not name.startswith(_NOISE_PREFIXES)
    }
    schedule = replace(model.schedules[-1], bidirectional_updates=0, start_update=0)
    return ModelRecord(BASELINE_FLAGS | flags, [schedule], schedule.total_updates)


def _build_architecture_flags(model: sizes.ModelSize) -> Flags:
    stack_flags = (
        f"""--{stack}-embed-dim {model.width} --{stack}-ffn-embed-dim {model.feed_forward_width}
        --{stack}-layers {model.layer_count} --{stack}-attention-heads {model.head_count}
        --{stack}-normalize-before"""
        for stack in ("encoder", "decoder")
    )
    return parse_flags(" ".join(["--share-all-embeddings", *stack_flags]))


def _get_integer(flags: Flags, name: str, default: int) -> int:
    """Return the value of the flag `name`, or `default`. fairseq reports an invalid value."""
    value = get_flag_value(flags, name)
    return int(value) if value.isdecimal() else default


def _get_batch_tokens(flags: Flags) -> int:
    max_tokens = _get_integer(flags, "--max-tokens", sizes.SMALL_BATCH_TOKENS)
    return max_tokens * max(1, _get_integer(flags, "--update-freq", 1))


def _get_width(flags: Flags) -> int:
    """Return the decoder's width, by default that of --arch transformer."""
    return _get_integer(flags, "--decoder-embed-dim", 512)


def _count_views(flags: Flags) -> int:
    return 1 if get_flag_value(flags, "--consistency-weight") in ("", "0") else 2


def _is_compiled(flags: Flags) -> bool:
    return "--packed" in flags and _NO_COMPILE_FLAG not in flags
