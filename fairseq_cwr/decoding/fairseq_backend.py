"""Beam search with a fairseq model, on torch."""

from argparse import Namespace
from pathlib import Path
from typing import Any, override

import numpy as np
import torch
from fairseq import utils

from fairseq_cwr.decoding.backend import Backend, Hypothesis, OutputLimit
from fairseq_cwr.decoding.beam_search import BeamSearch
from fairseq_cwr.decoding.checkpoint import Checkpoint, select_device
from fairseq_cwr.decoding.direction import check_reversible
from fairseq_cwr.decoding.incremental_decoder import is_standard_transformer
from fairseq_cwr.tasks.datasets import Sample
from fairseq_cwr.tasks.generation import generate_hypotheses, group_by_output_limit
from fairseq_cwr.tokens.ragged import Ragged

#: In pieces. A model trained on sentences omits most of a longer input, within its position limit.
MAX_INPUT_LENGTH = 250
_MAX_BATCH_TOKENS = {"cpu": 4096, "cuda": 8192}


class FairseqBackend(Backend):
    """Runs a checkpoint or an export in fairseq's format. The arguments are `Translator`'s."""

    def __init__(
        self,
        path: Path,
        *,
        beam: int,
        length_penalty: float,
        cpu: bool,
        reverse: bool,
        data: Path | None,
        skip_dictionary_check: bool,
    ) -> None:
        checkpoint = Checkpoint.load(path)
        if reverse:
            check_reversible(checkpoint.path, checkpoint.get_forward_only_reason())
        model, task = checkpoint.build_translation_model(data, skip_dictionary_check)
        self._device = select_device(cpu)
        self.data_bin = task.data_bin
        self.output_limits = compute_output_limits(model, task)
        self.max_batch_tokens = _MAX_BATCH_TOKENS[self._device]

        model.prepare_for_inference_(checkpoint.state["cfg"])
        self._task, self._model = task, model.to(self._device)
        self._beam_search = None
        if is_standard_transformer(model):
            self._beam_search = BeamSearch(model, beam, length_penalty)
        else:
            generation_args = Namespace(beam=beam, lenpen=length_penalty)
            self._generator = task.build_generator([model], generation_args)

    @override
    def search_batch(self, sources: Ragged, max_length: int, nbest: int) -> list[list[Hypothesis]]:
        tensors = torch.from_numpy(sources.values).split(sources.lengths.tolist())
        dataset = self._task.build_dataset_for_inference(tensors, sources.lengths)
        batch = dataset.collater([dataset[index] for index in range(len(sources))])
        batch = utils.apply_to_sample(lambda tensor: tensor.to(self._device), batch)
        results = self._search_sample(batch, max_length)
        # The collater sorts the rows by length.
        return [results[row][:nbest] for row in batch["id"].argsort().tolist()]

    def _search_sample(self, batch: Sample, max_length: int) -> list[list[Hypothesis]]:
        if self._beam_search:
            return self._beam_search(batch["net_input"], max_length)

        def convert_hypothesis(hypothesis: Sample) -> Hypothesis:
            tokens = hypothesis["tokens"][:-1].tolist()
            return Hypothesis(tokens, float(hypothesis["score"]), len(tokens) == max_length)

        results = generate_hypotheses(self._generator, [self._model], batch)
        return [list(map(convert_hypothesis, hypotheses)) for hypotheses in results]


def compute_output_limits(model: Any, task: Any) -> list[OutputLimit]:
    """Return the limits of `group_by_output_limit`, within the positions that `model` has."""
    max_positions, _ = utils.resolve_max_positions(task.max_positions(), model.max_positions())
    lengths = np.arange(1, min(MAX_INPUT_LENGTH + 1, max_positions) + 1)
    return [
        OutputLimit(int(lengths[indices[-1]]), min(limit, model.max_decoder_positions() - 1))
        for limit, indices in group_by_output_limit(lengths)
    ]
