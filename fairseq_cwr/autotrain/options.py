"""The options of `train`, and their validation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fairseq_cwr.corpus.pair_files import TableLayout
from fairseq_cwr.corpus.prepare import PrepareOptions
from fairseq_cwr.errors import InputError
from fairseq_cwr.experiment.flags import Flags, get_flag_value, parse_flags
from fairseq_cwr.flag_names import format_flag

LR_SCHEDULER = "polynomial_decay"

#: Flags of fairseq-train on whose values the later stages depend.
_RESERVED_FLAGS = (
    *("--task", "--user-dir", "-s", "-t", "--source-lang", "--target-lang", "--train-subset"),
    *("--save-dir", "--no-save", "--no-last-checkpoints", "--checkpoint-suffix", "--restore-file"),
    *("--finetune-from-model", "--total-num-update", "--distributed-world-size", "-h", "--help"),
)
#: The smallest value of each flag from which the schedule is computed.
_MIN_FLAG_VALUES = {
    "--max-update": 1,
    "--max-tokens": 1,
    "--warmup-updates": 0,
    "--bidirectional-updates": 0,
}


@dataclass(frozen=True)
class TrainOptions:
    """The options of `run_pipeline`."""

    #: What `read_pair_file` accepts, for "train" and optionally "valid" and "test".
    paths: Mapping[str, str | Path]
    #: With `vocab_size` None, the size table decides.
    prepare: PrepareOptions
    output_directory: Path
    layout: TableLayout = field(default_factory=TableLayout)
    max_minutes: float | None = None
    has_baseline: bool = False
    #: A file of target-language text to back-translate.
    monolingual_path: Path | None = None
    #: The model to fine-tune.
    init_path: Path | None = None
    #: One of `sizes.SIZE_NAMES`. By default the corpus, the device and the time limit decide.
    size: str | None = None
    seed: int = 1
    cpu: bool = False
    #: Flags of fairseq-train that replace the chosen ones. None removes a flag.
    overrides: Flags = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.max_minutes is not None and not 0 < self.max_minutes < math.inf:
            raise InputError(f"--max-minutes must be a positive number, got {self.max_minutes}.")
        if not 0 <= self.seed < 2**31:
            raise InputError(f"--seed must be from 0 to {2**31 - 1}, got {self.seed}.")
        for name in ("vocab_size", "lowercase", "user_symbols") if self.init_path else ():
            if getattr(self.prepare, name):
                raise InputError(
                    f"--init {self.init_path} determines the vocabulary and the preprocessing: "
                    f"remove {format_flag(name)}."
                )
        if self.size and self.init_path:
            raise InputError(f"--init {self.init_path} determines the model: remove --size.")
        self._validate_overrides()

    @property
    def is_cpu_only(self) -> bool:
        """Whether --cpu was passed, before or after `--`."""
        return self.cpu or self.overrides.get("--cpu") is not None

    def _validate_overrides(self) -> None:
        for name in self.overrides:
            value = get_flag_value(self.overrides, name)
            if name in _RESERVED_FLAGS:
                raise InputError(
                    f"{name} is not accepted after --: remove it, or run fairseq-train directly."
                )
            minimum = _MIN_FLAG_VALUES.get(name)
            is_disabled = minimum == 0 and self.overrides[name] is None
            is_valid = minimum is None or (value.isdecimal() and int(value) >= minimum)
            if not (is_valid or is_disabled):
                raise InputError(f"{name} must be an integer of at least {minimum}, got {value!r}.")
            if name == "--lr-scheduler" and value != LR_SCHEDULER and self.max_minutes:
                raise InputError(
                    f"--max-minutes needs --lr-scheduler {LR_SCHEDULER}, not {value!r}: remove one "
                    "of the two."
                )


def parse_overrides(args: Sequence[str]) -> Flags:
    """Parse the arguments after `--`. The value "false" removes a flag."""
    try:
        flags = parse_flags(args)
    except ValueError as error:
        raise InputError(f"Expected one corpus, and flags after --, but {error}.") from None
    return {name: None if values == ("false",) else values for name, values in flags.items()}
