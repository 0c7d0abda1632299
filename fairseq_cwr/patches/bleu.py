"""BLEU inside fairseq's commands, with the tokeniser and the scorer of `compare`."""

import json
import logging
from argparse import Namespace
from pathlib import Path
from typing import Any

from fairseq import utils
from fairseq.data import encoders

from fairseq_cwr.errors import InputError
from fairseq_cwr.scoring import METRICS
from fairseq_cwr.scoring.inputs import Document, get_sample_slice
from fairseq_cwr.scoring.segment_statistics import build_scorer
from fairseq_cwr.scoring.text_checks import find_marks, find_tokenizer_problems, is_tokenized
from fairseq_cwr.scoring.text_settings import choose_settings
from fairseq_cwr.textfile import read_lines

logger = logging.getLogger(__name__)

# fairseq's own placeholders, which never match each other.
_UNKNOWN_IN_REFERENCE, _UNKNOWN_IN_HYPOTHESIS = "UNKNOWNTOKENINREF", "UNKNOWNTOKENINHYP"


class ValidationBleu:
    """The scorer of --eval-bleu. The first split that is added selects the tokeniser."""

    def __init__(self, task: Any) -> None:
        self._task, self._cfg, self._dictionary = task, task.cfg, task.tgt_dict
        self._codec = task.tgt_dict.text_codec
        options = json.loads(self._cfg.eval_bleu_detok_args)
        self._detokenizer = encoders.build_tokenizer(
            Namespace(tokenizer=self._cfg.eval_bleu_detok, **options)
        )
        self._scorer: Any = None
        #: By sentence index and target ids, since a batch does not name its split.
        self._raw_references: dict[tuple[int, ...], str] = {}

    def add_split(self, split: str) -> None:
        """Read the split's raw references. Raise `InputError` if they cannot be scored."""
        targets = self._task.datasets[split].tgt
        if targets is None:
            return
        path = Path(utils.split_paths(self._cfg.data)[0], f"{split}.{self._codec.language}")
        if self._codec.is_recorded and path.exists() and not self._cfg.eval_tokenized_bleu:
            lines = read_lines(path)
            if len(lines) != len(targets):
                raise InputError(
                    f"--eval-bleu: {path} has {len(lines)} lines but the binarised split has "
                    f"{len(targets)}. Run prepare again."
                )
            for index, line in enumerate(lines):
                self._raw_references[index, *targets[index].tolist()] = line
        if self._scorer is None:
            indices = range(len(targets))[get_sample_slice(len(targets))]
            references = [self._get_reference(index, targets[index]) for index in indices]
            self._scorer = self._build_scorer(Document(f"the {split} target text", references))

    def score_batch(self, sample: Any, hypotheses: Any) -> Any:
        """Return sacrebleu's score of the best hypotheses, with its n-gram counts."""
        unk_string = None if self._codec.is_recorded else _UNKNOWN_IN_HYPOTHESIS
        outputs = [
            self._detokenize_text(self._decode_ids(best["tokens"], unk_string))
            for best, *_ in hypotheses
        ]
        references = [
            self._get_reference(index, utils.strip_pad(target, self._dictionary.pad()))
            for index, target in zip(sample["id"].tolist(), sample["target"], strict=True)
        ]
        if self._cfg.eval_bleu_print_samples:
            logger.info("example hypothesis: %s", outputs[0])
            logger.info("example reference: %s", references[0])
        return self._scorer.corpus_score(outputs, [references])

    def _build_scorer(self, reference: Document) -> Any:
        tokenize = "none" if self._cfg.eval_tokenized_bleu else None
        language, lowercase = self._codec.language, self._codec.is_lowercased
        settings, _ = choose_settings(reference.lines, f"source-{language}", tokenize, lowercase)
        if tokenize:
            problems = find_tokenizer_problems(reference, settings, ["bleu"])
            suggestion = "Remove --eval-tokenized-bleu"
        else:
            problems = find_marks([], [reference], is_pretokenized=False)
            suggestion = "Pass --eval-bleu-detok moses for Moses text, or --eval-tokenized-bleu"
        if problem := next(problems, None):
            raise InputError(f"--eval-bleu: {problem} {suggestion}.")
        logger.info("--eval-bleu: tokeniser %s, lowercase %s", settings.tokenizer, lowercase)
        return build_scorer(METRICS["bleu"], settings)

    def _get_reference(self, index: int, token_ids: Any) -> str:
        raw = self._raw_references.get((index, *token_ids.tolist()))
        return self._detokenize_text(raw or self._decode_ids(token_ids, _UNKNOWN_IN_REFERENCE))

    def _decode_ids(self, token_ids: Any, unk_string: str | None) -> str:
        symbol = None if self._codec.has_pieces else self._cfg.eval_bleu_remove_bpe
        text = self._dictionary.string(token_ids.int().cpu(), symbol, unk_string=unk_string)
        convert = self._codec.join_pieces if self._cfg.eval_tokenized_bleu else self._codec.decode
        return str(convert(text))

    def _detokenize_text(self, text: str) -> str:
        return str(self._detokenizer.decode(text))


class GenerationBleu:
    """The default scorer of `fairseq-generate`, on the text of its T- and D- lines."""

    def __init__(self, language: str) -> None:
        self._language = language
        self._references: list[str] = []
        self._hypotheses: list[str] = []

    def add_string(self, reference: str, hypothesis: str) -> None:
        """Add one sentence to the corpus."""
        self._references.append(reference.replace("<<unk>>", _UNKNOWN_IN_REFERENCE))
        self._hypotheses.append(hypothesis)

    def score(self) -> float:
        """Return the corpus BLEU."""
        return float(self._compute_score()[0].score)

    def result_string(self) -> str:
        """Return the score in the format of fairseq's scorer, followed by the signature."""
        bleu, signature = self._compute_score()
        return (
            f"BLEU4 = {bleu.score:.2f}, {bleu.prec_str} (BP={bleu.bp:.3f}, ratio={bleu.ratio:.3f}, "
            f"syslen={bleu.sys_len}, reflen={bleu.ref_len}) {signature}"
        )

    def _compute_score(self) -> tuple[Any, str]:
        reference = Document("references", self._references)
        # On tokenised text, fairseq's own scorer gives the customary tokenised BLEU.
        tokenize = "none" if is_tokenized(reference) else None
        settings, _ = choose_settings(reference.sample, f"source-{self._language}", tokenize, False)
        scorer = build_scorer(METRICS["bleu"], settings)
        bleu = scorer.corpus_score(self._hypotheses, [self._references])
        return bleu, str(scorer.get_signature())
