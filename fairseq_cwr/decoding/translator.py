"""Translation of raw text with a trained model. Only a fairseq model imports torch and fairseq."""

import logging
import math
import unicodedata
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, Self, overload

from fairseq_cwr.corpus.binary import BOS
from fairseq_cwr.corpus.encoding import Encoder
from fairseq_cwr.corpus.existing import describe_preprocessing
from fairseq_cwr.decoding.argument_names import keep_flag_names, use_argument_names
from fairseq_cwr.decoding.backend import Backend, Hypothesis, iter_batches
from fairseq_cwr.decoding.ctranslate2_backend import CTranslate2Backend
from fairseq_cwr.decoding.direction import swap_languages
from fairseq_cwr.decoding.model_paths import find_ctranslate2_export
from fairseq_cwr.decoding.nbest import combine_segments
from fairseq_cwr.decoding.options import (
    DEFAULT_BEAM,
    DEFAULT_LENGTH_PENALTY,
    StrPath,
    build_preprocessing_config,
    check_nbest,
    check_positive_integer,
)
from fairseq_cwr.decoding.sentence_splitting import split_pieces, split_sentences
from fairseq_cwr.decoding.texts import collect_texts
from fairseq_cwr.errors import InputError

logger = logging.getLogger(__name__)

#: Called after each batch, with the approximate number of lines in that batch.
ProgressCallback = Callable[[int], object]


class Translation(NamedTuple):
    """One translation of a line."""

    text: str
    #: The sum over the line's segments of log-probability / length ** length_penalty.
    score: float


class Translator:
    """Translates lines of raw text, with the preprocessing of the model's training data.

    A line is split into segments, which are translated separately: its sentences, and the parts of
    any sentence of over 250 pieces.

    Args:
        model: A checkpoint file, a --save-dir for its best checkpoint, or an export directory.
        beam: The beam size.
        length_penalty: The power of the length by which a hypothesis's score is divided.
        batch_size: The maximum number of segments in a batch. By default a batch is limited by its
            number of tokens.
        reverse: Whether to translate from the target language, with a bidirectional model.
        cpu: Whether to use the CPU even if a GPU is available.
        split_into_sentences: Whether to split lines at sentence boundaries.
        data: The data-bin, if it has moved since training.
        skip_dictionary_check: Whether to skip the loss-based check of unrecorded dictionaries.
        sentencepiece_model: The SentencePiece model, if the data-bin records no preprocessing.
        bpe_codes: Likewise, the subword-nmt or fastBPE codes.
        pretokenizer: Likewise, the word tokeniser.
        lowercase: Likewise, whether to lower-case the input.
    """

    @use_argument_names()
    def __init__(
        self,
        model: StrPath,
        *,
        beam: int = DEFAULT_BEAM,
        length_penalty: float = DEFAULT_LENGTH_PENALTY,
        batch_size: int | None = None,
        reverse: bool = False,
        cpu: bool = False,
        split_into_sentences: bool = True,
        data: StrPath | None = None,
        skip_dictionary_check: bool = False,
        sentencepiece_model: StrPath | None = None,
        bpe_codes: StrPath | None = None,
        pretokenizer: str = "none",
        lowercase: bool = False,
    ) -> None:
        check_positive_integer("--beam", beam)
        if batch_size is not None:
            check_positive_integer("--batch-size", batch_size)
        if not math.isfinite(length_penalty):
            raise InputError(f"--lenpen must be finite, got {length_penalty}.")
        config = build_preprocessing_config(sentencepiece_model, bpe_codes, pretokenizer, lowercase)
        self._backend: Backend
        if directory := find_ctranslate2_export(Path(model)):
            if data:
                raise InputError(
                    f"{directory} is a CTranslate2 export, which contains its dictionaries: "
                    "remove --data."
                )
            self._backend = CTranslate2Backend(
                directory, beam=beam, length_penalty=length_penalty, cpu=cpu, reverse=reverse
            )
        else:
            from fairseq_cwr.decoding.fairseq_backend import FairseqBackend

            self._backend = FairseqBackend(
                Path(model),
                beam=beam,
                length_penalty=length_penalty,
                cpu=cpu,
                reverse=reverse,
                data=Path(data) if data else None,
                skip_dictionary_check=skip_dictionary_check,
            )
        self._beam, self._batch_size = beam, batch_size
        self._split_into_sentences = split_into_sentences
        self._max_input_length = self._backend.output_limits[-1].max_source_length - 1

        data_bin = swap_languages(self._backend.data_bin) if reverse else self._backend.data_bin
        #: The languages of the input and of the output.
        self.source_language, self.target_language = data_bin.source, data_bin.target
        preprocessing = describe_preprocessing(data_bin, config)
        self._source_codec = preprocessing.load_codec(data_bin.source)
        self._target_codec = preprocessing.load_codec(data_bin.target)
        self._encoder = Encoder(self._source_codec.subwords, data_bin.pieces[data_bin.source])
        self._target_pieces = data_bin.pieces[data_bin.target]

    @classmethod
    @keep_flag_names()
    def from_args(cls, model: Path, args: Namespace, *, reverse: bool = False) -> Self:
        """Return a translator with the flags that `add_translation_options` defines."""
        return cls(
            model,
            beam=args.beam,
            length_penalty=args.lenpen,
            batch_size=args.batch_size,
            reverse=reverse,
            cpu=args.cpu,
            split_into_sentences=not args.no_sentence_split,
            data=args.data,
            skip_dictionary_check=args.skip_dictionary_check,
            sentencepiece_model=args.sentencepiece_model,
            bpe_codes=args.bpe_codes,
            pretokenizer=args.pretokenizer,
            lowercase=args.lowercase,
        )

    @overload
    def __call__(  # type: ignore[overload-overlap]  # A str is an Iterable[str].
        self, lines: str, on_progress: ProgressCallback | None = None
    ) -> str: ...

    @overload
    def __call__(
        self, lines: Iterable[str], on_progress: ProgressCallback | None = None
    ) -> list[str]: ...

    def __call__(
        self, lines: Iterable[str], on_progress: ProgressCallback | None = None
    ) -> str | list[str]:
        """Return the translation of each of `lines`, in order. A `str` is one line."""
        texts = [best.text for best, *_ in self._translate_lines(lines, 1, on_progress)]
        return texts[0] if isinstance(lines, str) else texts

    @overload
    def translate_nbest(  # type: ignore[overload-overlap]
        self, lines: str, nbest: int, on_progress: ProgressCallback | None = None
    ) -> list[Translation]: ...

    @overload
    def translate_nbest(
        self, lines: Iterable[str], nbest: int, on_progress: ProgressCallback | None = None
    ) -> list[list[Translation]]: ...

    def translate_nbest(
        self, lines: Iterable[str], nbest: int, on_progress: ProgressCallback | None = None
    ) -> list[Translation] | list[list[Translation]]:
        """Return up to `nbest` translations of each of `lines`, best first. A `str` is one line."""
        translations = self._translate_lines(lines, nbest, on_progress)
        return translations[0] if isinstance(lines, str) else translations

    @use_argument_names()
    def _translate_lines(
        self, lines: Iterable[str], nbest: int, on_progress: ProgressCallback | None
    ) -> list[list[Translation]]:
        check_nbest(nbest, self._beam)
        lines = [self._choose_unicode_form(line) for line in collect_texts(lines, "lines")]
        segments_by_line = self._segment_lines(lines)
        sources = self._encoder.encode_pieces(list(chain.from_iterable(segments_by_line)))
        hypotheses_by_segment: dict[int, list[Hypothesis]] = {}
        for indices, max_length in iter_batches(self._backend, sources.lengths, self._batch_size):
            results = self._backend.search_batch(sources.take(indices), max_length, nbest)
            hypotheses_by_segment.update(zip(indices.tolist(), results, strict=True))
            if on_progress:
                on_progress(len(indices) * len(lines) // len(sources))

        ordered_results = map(hypotheses_by_segment.pop, range(len(sources)))
        hypotheses_by_line = [
            combine_segments(list(islice(ordered_results, len(segments))), nbest)
            for segments in segments_by_line
        ]
        truncated_lines = [
            number for number, (best, *_) in enumerate(hypotheses_by_line, 1) if best.is_truncated
        ]
        if truncated_lines:
            logger.warning(
                "%d translations were truncated at the output length limit, first in line %d",
                *(len(truncated_lines), truncated_lines[0]),
            )
        return [list(map(self._decode_hypothesis, line)) for line in hypotheses_by_line]

    def _choose_unicode_form(self, line: str) -> str:
        """Return `line` or its NFC form, whichever has fewer pieces.

        Some systems store accents as combining characters, which the training data may lack.
        """
        composed = unicodedata.normalize("NFC", line)
        if composed == line:
            return line
        return min(composed, line, key=lambda form: len(self._source_codec.encode([form])[0]))

    def _split_line(self, line: str) -> list[str]:
        """Return the sentences of `line`. Each starts with the line's leading user symbols."""
        if not self._split_into_sentences:
            return [line]
        tags, text = self._source_codec.word_codec.split_leading_symbols(line)
        return [tags + part for part in split_sentences(text, self.source_language) or [""]]

    def _segment_lines(self, lines: Sequence[str]) -> list[list[list[str]]]:
        """Return the pieces of each segment of each line."""
        sentences_by_line = list(map(self._split_line, lines))
        encoded = iter(self._source_codec.encode(list(chain.from_iterable(sentences_by_line))))
        segments_by_line: list[list[list[str]]] = [[] for _ in lines]
        for index, sentences in enumerate(sentences_by_line):
            for pieces in islice(encoded, len(sentences)):
                if len(pieces) > self._max_input_length:
                    logger.warning(
                        "line %d has a sentence of over %d pieces, which is split between words",
                        *(index + 1, self._max_input_length),
                    )
                segments_by_line[index] += split_pieces(pieces, self._max_input_length)
        return segments_by_line

    def _decode_hypothesis(self, hypothesis: Hypothesis) -> Translation:
        pieces = [self._target_pieces[token] for token in hypothesis.tokens if token != BOS]
        return Translation(self._target_codec.decode(pieces), hypothesis.score)
