"""The registry of noise methods: each one's name, kind, options and default rate.

Other modules test a method's kind or properties, never its name. Options are identified by config
key: `perturb_rate` for `--perturb-rate`. Classes are imported on demand, so this module loads
neither torch nor fairseq. FreeLB and the consistency loss combine with the methods and are not
entries.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from pkgutil import resolve_name
from typing import Any, Self

from fairseq_cwr.errors import InputError
from fairseq_cwr.flag_names import format_flag

DEFAULT_TOKEN_RATE = 0.2
DEFAULT_ALPHA = 0.5
DEFAULT_MERGE_DROPOUT = 0.1
DEFAULT_TYPO_RATE = 0.1
DEFAULT_EMBEDDING_RATE = 0.3
DEFAULT_CANDIDATE_MODE = "tokens"


class MethodKind(Enum):
    """What a method modifies, which determines where training applies it."""

    NONE = auto()
    #: Replaces selected token ids one for one.
    REPLACEMENT = auto()
    #: Zeroes the embeddings of selected tokens.
    ZEROING = auto()
    #: Samples another segmentation of the source text, so sentence lengths change.
    RESEGMENTATION = auto()
    #: Modifies elements of the word embeddings.
    EMBEDDING_NOISE = auto()


@dataclass(frozen=True)
class Method:
    """A registry entry.

    Attributes:
        name: The value of `--perturb-method` or `--embed-noise` that selects the method.
        kind: What the method modifies.
        class_path: The implementation as `module:Class`, relative to this package. Empty if the
            kind needs no class.
        extra_keys: The options that have an effect, besides the other keys and `perturb_protect`.
        rate_key: The option that sets the amount of noise, which a study can search over.
        default_rate: The default value of `rate_key`.
        translation_rate: The default in translation instead, where measurements support another.
            A run or a study that started with `default_rate` keeps it.
        is_deterministic: Whether a selected token always gets the same replacement.
        target_rate_key: The option that applies the method to the target side too.
        model_key: For resegmentation, the option that names the file of the subword model.
        convention: For resegmentation, the subword convention of that model.
    """

    name: str
    kind: MethodKind
    class_path: str = ""
    extra_keys: tuple[str, ...] = ()
    rate_key: str | None = "perturb_rate"
    default_rate: float | None = DEFAULT_TOKEN_RATE
    translation_rate: float | None = None
    is_deterministic: bool = False
    target_rate_key: str | None = "perturb_target_rate"
    model_key: str | None = None
    convention: str | None = None

    @property
    def selector_key(self) -> str:
        """The option whose value is this method's name."""
        return "embed_noise" if self.kind is MethodKind.EMBEDDING_NOISE else "perturb_method"

    @property
    def option_keys(self) -> tuple[str, ...]:
        """Every method-specific option that has an effect with this method."""
        protect_key = "perturb_protect" if self.selects_tokens or self.resegments else None
        keys = self.rate_key, self.target_rate_key, protect_key, self.model_key, *self.extra_keys
        return tuple(key for key in keys if key)

    @property
    def adds_noise(self) -> bool:
        """Whether the method differs from the baseline."""
        return self.kind is not MethodKind.NONE

    @property
    def replaces_tokens(self) -> bool:
        """Whether the method replaces token ids one for one."""
        return self.kind is MethodKind.REPLACEMENT

    @property
    def zeroes_tokens(self) -> bool:
        """Whether the method zeroes the embeddings of selected tokens."""
        return self.kind is MethodKind.ZEROING

    @property
    def resegments(self) -> bool:
        """Whether the method samples a new segmentation of the source."""
        return self.kind is MethodKind.RESEGMENTATION

    @property
    def selects_tokens(self) -> bool:
        """Whether the method selects each token independently, with a `Perturber`."""
        return self.replaces_tokens or self.zeroes_tokens

    @property
    def samples_pieces(self) -> bool:
        """Whether replacements are sampled from a distribution over the vocabulary."""
        return self.replaces_tokens and not self.is_deterministic

    @property
    def perturber_method(self) -> str:
        """The `method` argument of `Perturber`. Zeroing uses only the selection, not the ids."""
        return NO_METHOD.name if self.zeroes_tokens else self.name

    def get_default_rate(self, is_translation: bool) -> float | None:
        """Return the default value of `rate_key` in translation, or in any other task."""
        return (is_translation and self.translation_rate) or self.default_rate

    def select_extra_arguments(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return a resegmentation's keyword arguments: `alpha` for `perturb_typo_alpha`."""
        return {key.rpartition("_")[2]: values[key] for key in self.extra_keys}

    def describe_missing_model(self) -> str:
        """Return the error message for data that does not store a resegmentation's model."""
        return (
            f"--perturb-method {self.name} needs the {self.convention} model that segmented the "
            f"data: pass it with {format_flag(str(self.model_key))}."
        )

    def load_class(self) -> Any:
        """Import and return the class that implements the method."""
        return resolve_name(f"fairseq_cwr.{self.class_path}")


NO_METHOD = Method("none", MethodKind.NONE, rate_key=None, default_rate=None, target_rate_key=None)

#: Token methods are in the order of Hiraoka et al.'s Table 1, which `preview` follows.
METHODS = {
    method.name: method
    for method in (
        NO_METHOD,
        Method(
            "sr",
            MethodKind.RESEGMENTATION,
            "tokens.resegment:Resegmenter",
            rate_key="perturb_alpha",
            default_rate=DEFAULT_ALPHA,
            target_rate_key="perturb_target_alpha",
            model_key="perturb_sentencepiece_model",
            convention="sentencepiece",
        ),
        Method(
            "bpe-dropout",
            MethodKind.RESEGMENTATION,
            "tokens.resegment:BpeDropout",
            rate_key="perturb_merge_dropout",
            default_rate=DEFAULT_MERGE_DROPOUT,
            target_rate_key="perturb_target_merge_dropout",
            model_key="perturb_bpe_codes",
            convention="subword-nmt",
        ),
        Method("wd", MethodKind.ZEROING),
        Method(
            "utr",
            MethodKind.REPLACEMENT,
            "tokens.replacement:UnknownTokenReplacement",
            is_deterministic=True,
        ),
        Method("lm", MethodKind.REPLACEMENT, "tokens.replacement:UnigramReplacement"),
        Method("wr", MethodKind.REPLACEMENT, "tokens.replacement:UniformReplacement"),
        Method(
            "wr-l",
            MethodKind.REPLACEMENT,
            "tokens.replacement:LengthWeightedReplacement",
            extra_keys=("perturb_subwords",),
        ),
        Method(
            "cwr",
            MethodKind.REPLACEMENT,
            "tokens.replacement:CompositionalReplacement",
            extra_keys=("perturb_candidates", "perturb_subwords"),
        ),
        Method(
            "cwr-l",
            MethodKind.REPLACEMENT,
            "tokens.replacement:LengthWeightedCompositionalReplacement",
            extra_keys=("perturb_candidates", "perturb_subwords"),
            translation_rate=0.1,
        ),
        Method(
            "typo",
            MethodKind.RESEGMENTATION,
            "tokens.resegment:TypoSampler",
            extra_keys=("perturb_typo_alpha",),
            rate_key="perturb_typo_rate",
            default_rate=DEFAULT_TYPO_RATE,
            target_rate_key=None,
            model_key="perturb_sentencepiece_model",
            convention="sentencepiece",
        ),
        Method(
            "rpn",
            MethodKind.EMBEDDING_NOISE,
            "embedding:RandomPositionNoise",
            extra_keys=("embed_noise_scope",),
            target_rate_key=None,
            rate_key="embed_noise_rate",
            default_rate=DEFAULT_EMBEDDING_RATE,
        ),
        Method(
            "sapn",
            MethodKind.EMBEDDING_NOISE,
            "embedding:SaltAndPepperNoise",
            extra_keys=("embed_noise_salt",),
            translation_rate=0.05,
            target_rate_key=None,
            rate_key="embed_noise_rate",
            default_rate=DEFAULT_EMBEDDING_RATE,
        ),
    )
}
DEFAULT_METHOD = METHODS["cwr-l"]

#: The values of `--perturb-method`.
TOKEN_METHODS = {
    name: method for name, method in METHODS.items() if method.selector_key == "perturb_method"
}
#: The values of `--embed-noise`.
EMBEDDING_METHODS = {NO_METHOD.name: NO_METHOD} | {
    name: method for name, method in METHODS.items() if method.selector_key == "embed_noise"
}
#: The options that have an effect with some methods only.
METHOD_OPTION_KEYS = tuple(
    dict.fromkeys(key for method in METHODS.values() for key in method.option_keys)
)
RATE_KEYS = tuple(dict.fromkeys(method.rate_key for method in METHODS.values() if method.rate_key))


def get_method(
    name: str, methods: Mapping[str, Method] = METHODS, parameter: str = "method"
) -> Method:
    """Return `methods[name]`, or raise an `InputError` that names `parameter` and the choices."""
    if name not in methods:
        raise InputError(f"Unknown {parameter} {name!r}: choose from {', '.join(methods)}.")
    return methods[name]


@dataclass(frozen=True)
class MethodChain:
    """A value of `--perturb-method`: a resegmentation, then a method that selects tokens.

    Either one can be `NO_METHOD`.
    """

    segmentation: Method = NO_METHOD
    selection: Method = NO_METHOD

    @classmethod
    def parse(cls, name: str, parameter: str = "method") -> Self:
        """Parse a method's name, or two that are joined by `+`. Errors name `parameter`."""
        first, *others = (get_method(part, TOKEN_METHODS, parameter) for part in name.split("+"))
        if not others:
            return cls(segmentation=first) if first.resegments else cls(selection=first)
        if not (first.resegments and len(others) == 1 and others[0].selects_tokens):
            segmentations = format_method_names(m for m in METHODS.values() if m.resegments)
            selections = format_method_names(m for m in METHODS.values() if m.selects_tokens)
            raise InputError(
                f"Invalid {parameter} {name!r}: a chain is {segmentations}, then +, then "
                f"{selections}."
            )
        return cls(first, others[0])

    @property
    def methods(self) -> list[Method]:
        """The methods that add noise, in the order in which they apply."""
        return [method for method in (self.segmentation, self.selection) if method.adds_noise]

    @property
    def name(self) -> str:
        """The value of `--perturb-method` that selects the chain."""
        return "+".join(method.name for method in self.methods) or NO_METHOD.name


def get_default_method(has_embedding_noise: bool) -> Method:
    """Return the token method of a run that names none. FreeLB counts as embedding noise."""
    return NO_METHOD if has_embedding_noise else DEFAULT_METHOD


def find_methods_using(key: str) -> list[Method]:
    """Return the methods on which the option `key` has an effect."""
    return [method for method in METHODS.values() if key in method.option_keys]


def format_method_names(methods: Iterable[Method]) -> str:
    """Return the names of one or more methods as alternatives: "wr-l, cwr or cwr-l"."""
    *leading_names, last_name = (method.name for method in methods)
    return f"{', '.join(leading_names)} or {last_name}" if leading_names else last_name
