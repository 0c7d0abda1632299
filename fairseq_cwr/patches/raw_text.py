"""Patches that make fairseq's translation tasks decode and score raw text.

They apply to data that `prepare` created, and to any data under this plugin's translation task.
`text_codec` and `bleu` hold the implementation, which is imported on first use.
"""

import functools
from pathlib import Path
from typing import Any

from fairseq_cwr.patches.plugin import get_config_name


def decode_raw_text(translation: Any) -> None:
    """Make --remove-bpe and the D- lines undo the data's own preprocessing.

    Upstream defect: --remove-bpe assumes `@@`, and leaves other markers and byte pieces intact.
    """
    from fairseq.data import Dictionary

    task_class = translation.TranslationTask
    original_init, original_build_bpe = task_class.__init__, task_class.build_bpe
    original_string = Dictionary.string

    @functools.wraps(original_init)
    def __init__(task: Any, cfg: Any, *args: Any, **kwargs: Any) -> None:  # noqa: N807
        from fairseq_cwr.patches.text_codec import attach_codecs

        original_init(task, cfg, *args, **kwargs)
        if data := getattr(cfg, "data", None):
            attach_codecs(task, Path(translation.utils.split_paths(str(data))[0]))

    @functools.wraps(original_string)
    def string(
        dictionary: Any, tensor: Any, bpe_symbol: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        codec = dictionary.text_codec
        is_sentence = getattr(tensor, "ndim", 1) == 1
        if codec and codec.has_pieces and is_sentence and bpe_symbol not in (None, "none"):
            return codec.join_pieces(original_string(dictionary, tensor, None, *args, **kwargs))
        return original_string(dictionary, tensor, bpe_symbol, *args, **kwargs)

    def build_bpe(task: Any, args: Any) -> Any:
        from fairseq_cwr.patches.text_codec import RawTextBpe

        source, target = task.src_dict.text_codec, task.tgt_dict.text_codec
        # fairseq's SentencePiece wrapper does not handle Jieba, lower-casing or byte pieces.
        if target and target.is_recorded and get_config_name(args) in (None, "sentencepiece"):
            return RawTextBpe(source, target)
        return original_build_bpe(task, args)

    Dictionary.text_codec, Dictionary.string = None, string
    task_class.__init__, task_class.build_bpe = __init__, build_bpe


def score_raw_text(translation: Any) -> None:
    """Make --eval-bleu and the last line of `fairseq-generate` use the scorer of `compare`.

    Upstream defect: both score pieces unless flags describe the subwords, and neither splits a
    script that is written without spaces.
    """
    from fairseq import scoring

    task_class = translation.TranslationTask
    original_load_dataset = task_class.load_dataset
    original_inference = task_class._inference_with_bleu  # noqa: SLF001
    original_build_scorer = scoring.build_scorer

    @functools.wraps(original_load_dataset)
    def load_dataset(task: Any, split: str, *args: Any, **kwargs: Any) -> None:
        original_load_dataset(task, split, *args, **kwargs)
        if getattr(task.cfg, "eval_bleu", False) and task.tgt_dict.text_codec:
            from fairseq_cwr.patches.bleu import ValidationBleu

            task.validation_bleu = task.validation_bleu or ValidationBleu(task)
            task.validation_bleu.add_split(split)

    def inference_with_bleu(task: Any, generator: Any, sample: Any, model: Any) -> Any:
        if not task.validation_bleu:
            return original_inference(task, generator, sample, model)
        hypotheses = task.inference_step(generator, [model], sample, prefix_tokens=None)
        return task.validation_bleu.score_batch(sample, hypotheses)

    @functools.wraps(original_build_scorer)
    def build_scorer(choice: Any, dictionary: Any) -> Any:
        codec = getattr(dictionary, "text_codec", None)
        if codec and codec.is_recorded and (get_config_name(choice) or choice) == "bleu":
            from fairseq_cwr.patches.bleu import GenerationBleu

            return GenerationBleu(codec.language)
        return original_build_scorer(choice, dictionary)

    task_class.validation_bleu = None
    task_class.load_dataset = load_dataset
    task_class._inference_with_bleu = inference_with_bleu  # noqa: SLF001
    scoring.build_scorer = build_scorer
