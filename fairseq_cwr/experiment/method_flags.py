"""Express the method registry as flags, and find the noise flags that a setting does not use."""

from collections.abc import Collection, Iterable

from fairseq_cwr.errors import InapplicableFlagError, InputError
from fairseq_cwr.experiment.flags import Flags, StrictArgumentParser, get_flag_value, to_args
from fairseq_cwr.flag_names import format_flag
from fairseq_cwr.methods import (
    DEFAULT_METHOD,
    EMBEDDING_METHODS,
    METHODS,
    NO_METHOD,
    RATE_KEYS,
    TOKEN_METHODS,
    Method,
)

#: The flag that selects each method.
METHOD_FLAGS: dict[str, Flags] = {
    name: {format_flag(method.selector_key): (name,)} for name, method in METHODS.items()
}
#: The task's default method adds noise, so a system without a method must select none.
BASELINE_FLAGS = METHOD_FLAGS[NO_METHOD.name]
RATE_FLAGS = tuple(map(format_flag, RATE_KEYS))

_NOISE_PREFIXES = ("--perturb-", "--embed-noise", "--freelb-", "--consistency-")


def get_rate_flag(flags: Flags) -> str | None:
    """Return the rate flag of the last token method in `flags`, or else of the embedding method."""
    # An unknown name is not an error here: the task's own check reports it.
    last_name = get_flag_value(flags, "--perturb-method").rpartition("+")[2]
    method = TOKEN_METHODS.get(last_name, DEFAULT_METHOD)
    if not method.adds_noise:
        method = EMBEDDING_METHODS.get(get_flag_value(flags, "--embed-noise"), NO_METHOD)
    return format_flag(method.rate_key) if method.rate_key else None


def find_translation_rate_methods(flags: Flags) -> dict[str, Method]:
    """Return the methods in `flags` that would use their `translation_rate`, by rate flag."""
    token_names = get_flag_value(flags, "--perturb-method").split("+")
    names = *token_names, get_flag_value(flags, "--embed-noise")
    return {
        flag: method
        for name, method in METHODS.items()
        if name in names
        and method.translation_rate
        and (flag := format_flag(str(method.rate_key))) not in flags
    }


def find_inapplicable_flags(flags: Flags, shared_names: Collection[str]) -> set[str]:
    """Return the noise flags among `shared_names` that have no effect in `flags`."""
    candidates = set(_select_noise_flags(shared_names))
    inapplicable: set[str] = set()
    while candidates:
        remaining = {name: flags[name] for name in flags.keys() - inapplicable}
        if (name := _find_first_inapplicable_flag(remaining)) not in candidates:
            break
        candidates.remove(name)
        inapplicable.add(name)
    return inapplicable


def _find_first_inapplicable_flag(flags: Flags) -> str:
    """Return the flag that the task rejects as having no effect, or "" if there is none."""
    # Deferred: fairseq takes seconds to import, and most studies share no noise flag.
    from fairseq.dataclass.utils import gen_parser_from_dataclass

    from fairseq_cwr.tasks.config import NoiseConfig, NoiseSettings

    parser = StrictArgumentParser("fairseq-train")
    gen_parser_from_dataclass(parser, NoiseConfig())
    try:
        args = to_args({name: flags[name] for name in _select_noise_flags(flags)})
        NoiseSettings(parser.parse_args(args, NoiseConfig()))
    except InapplicableFlagError as error:
        return format_flag(error.key)
    except InputError:
        pass  # `check_commands` reports an invalid value, with the name of its system.
    return ""


def _select_noise_flags(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.startswith(_NOISE_PREFIXES)]
