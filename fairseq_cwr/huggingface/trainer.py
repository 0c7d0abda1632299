"""Subclasses of Hugging Face's trainers that add noise in training but not in evaluation."""

import logging
from collections.abc import Iterable, Sequence, Sized
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import IterableDataset
from transformers import Seq2SeqTrainer, Trainer

from fairseq_cwr.embedding import ConsistencyLoss, PassPlan, Site
from fairseq_cwr.embedding.step import View, run_step
from fairseq_cwr.errors import InputError
from fairseq_cwr.hf_models import get_word_embedding
from fairseq_cwr.huggingface.collator import (
    SENTENCE_ID_KEY,
    SOURCE_NOISE_KEY,
    Batch,
    Numbered,
    PerturbingCollator,
    iter_column,
)
from fairseq_cwr.huggingface.consistency import compute_consistency_terms
from fairseq_cwr.huggingface.encoder_decoder import (
    DECODER_INPUT,
    IGNORE_INDEX,
    SOURCE,
    build_decoder_input,
    build_site,
    get_config_special_ids,
    has_two_vocabularies,
    is_encoder_decoder,
)
from fairseq_cwr.huggingface.epochs import NoiseEpochCallback
from fairseq_cwr.huggingface.protection import ProtectedTokens
from fairseq_cwr.huggingface.token_noise import TokenNoise
from fairseq_cwr.methods import (
    DEFAULT_CANDIDATE_MODE,
    TOKEN_METHODS,
    get_default_method,
    get_method,
)
from fairseq_cwr.tokens.hf_tokenizer import build_tokenizer_vocabulary

logger = logging.getLogger(__name__)


class NoisyTrainer(Trainer):
    """A `Trainer` with token noise, embedding noise, FreeLB and the consistency loss.

    The logged `loss` is the first pass's cross-entropy, and `divergence` is in nats. The
    consistency loss is averaged over an update's labels. It keeps label smoothing and router
    losses, but not ProphetNet's n-gram loss.

    Args:
        *args: Passed to `Trainer`.
        perturb_method: The name of a token method. As in fairseq-train, the default is "cwr-l",
            or "none" if `plan` is given.
        perturb_rate: The probability that a source token is selected. The default is that of
            fairseq-train: of its translation task in `NoisySeq2SeqTrainer`.
        perturb_target_rate: The probability that a token of the decoder's input is selected.
        perturb_candidates: How compositional methods find overlapping pieces: "tokens" or
            "lattice".
        perturb_protect: Pieces that are never selected or sampled.
        perturb_prefixes: The source's task prefixes, which get no noise. By default, those of an
            encoder-decoder are detected in the training data, by the rules of
            `ProtectedTokens`. `()` disables that.
        plan: The passes of each step, with their embedding noise and FreeLB.
        embed_noise_target: Whether `plan` also applies to the decoder's input.
        target_tokenizer: The decoder's tokenizer, if it is not `processing_class`.
        consistency_weight: The weight of the divergence between the clean and the noisy output.
        consistency_form: "symmetric", the default, or "one-way".
        **kwargs: Passed to `Trainer`.
    """

    _signature_columns: Any

    def __init__(
        self,
        *args: Any,
        perturb_method: str | None = None,
        perturb_rate: float | None = None,
        perturb_target_rate: float = 0.0,
        perturb_candidates: str = DEFAULT_CANDIDATE_MODE,
        perturb_protect: Iterable[str] = (),
        perturb_prefixes: Iterable[str] | None = None,
        plan: PassPlan | None = None,
        embed_noise_target: bool = False,
        target_tokenizer: Any = None,
        consistency_weight: float = 0.0,
        consistency_form: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.plan = plan or PassPlan()
        if plan and perturb_rate is not None and not perturb_method:
            raise InputError(
                f"perturb_rate={perturb_rate} has no effect with a plan and no perturb_method: "
                "pass perturb_method."
            )
        self._method = (
            get_method(perturb_method, TOKEN_METHODS, "perturb_method")
            if perturb_method
            else get_default_method(has_embedding_noise=plan is not None)
        )
        self.consistency = self._build_consistency(consistency_weight, consistency_form)
        self._validate_target_options(perturb_target_rate, embed_noise_target, target_tokenizer)
        has_own_step = plan or self._method.zeroes_tokens or self.consistency
        if has_own_step and (self.args.n_gpu > 1 or self.is_deepspeed_enabled):
            raise InputError(
                "Embedding noise and consistency do not support DataParallel or DeepSpeed: "
                "start one process for each GPU with torchrun."
            )
        if getattr(self.args, "predict_with_generate", False) and not isinstance(
            self, Seq2SeqTrainer
        ):
            logger.warning("NoisyTrainer ignores predict_with_generate: use NoisySeq2SeqTrainer.")

        self._plan_inputs = [SOURCE, DECODER_INPUT] if embed_noise_target else [SOURCE]
        self._protections: dict[str, ProtectedTokens] = {}
        self.perturbing_collator: PerturbingCollator | None = None
        self._target_noise: TokenNoise | None = None
        self._paired_views: Sequence[View] = ()
        # The sums of the divergence and of the labels since the last log entry.
        self._divergence_sums = torch.zeros(2, device=self.args.device)
        if self.train_dataset is None:
            return

        tokenizer = self.processing_class
        if tokenizer is None and not self._method.adds_noise:
            tokenizer = getattr(self.data_collator, "tokenizer", None)
        if tokenizer is None and self._method.adds_noise:
            raise InputError("Token noise needs the tokenizer: pass it as processing_class.")
        tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # A processor contains one.
        target_tokenizer = tokenizer if target_tokenizer is None else target_tokenizer
        if self._method.adds_noise or self.plan.passes_per_copy:
            self._add_protection(SOURCE, tokenizer, perturb_prefixes)
        if perturb_target_rate or embed_noise_target:
            self._add_protection(DECODER_INPUT, target_tokenizer, None)
        if not self._method.adds_noise:
            return
        protected = [perturb_protect] if isinstance(perturb_protect, str) else [*perturb_protect]
        if perturb_rate is None:
            perturb_rate = self._method.get_default_rate(isinstance(self, Seq2SeqTrainer))
        assert perturb_rate is not None
        self.perturbing_collator = PerturbingCollator(
            tokenizer,
            self.train_dataset,
            self._method.name,
            perturb_rate,
            self.args.seed,
            candidates=perturb_candidates,
            protected=protected,
            prefixes=self._protections.get(SOURCE, ()),
            collate=self.data_collator,
        )
        self.add_callback(NoiseEpochCallback(self.perturbing_collator))
        if perturb_target_rate:
            self._target_noise = TokenNoise(
                self._method,
                build_tokenizer_vocabulary(target_tokenizer, protected=protected, is_target=True),
                iter_column(self.train_dataset, "labels"),
                self._protections[DECODER_INPUT],
                perturb_target_rate,
                self.args.seed,
                candidates=perturb_candidates,
                side="target",
            )

    def get_train_dataloader(self) -> Any:
        """Return the training loader, whose batches hold both the clean and the noisy view."""
        if self.perturbing_collator is None:
            return super().get_train_dataloader()
        # Trainer uses one collator for all loaders, so restore the original for evaluation.
        dataset, collator = self.train_dataset, self.data_collator
        self.train_dataset = Numbered(self.train_dataset)
        self.data_collator = self.perturbing_collator.collate_both_views
        # Trainer drops every column that is not in this list of the model's parameters.
        self._set_signature_columns_if_needed()
        columns = self._signature_columns
        self._signature_columns = [*columns, SENTENCE_ID_KEY]
        try:
            return super().get_train_dataloader()
        finally:
            self.train_dataset, self.data_collator = dataset, collator
            self._signature_columns = columns

    def training_step(self, model: nn.Module, inputs: Batch, *args: Any, **kwargs: Any) -> Tensor:
        """Accumulate the gradient of one batch, and return the loss of its first view."""
        run_base_step = super().training_step

        def run_pass(views: Sequence[View]) -> tuple[Tensor, None]:
            # The base step runs backward itself, scaled for accumulation and mixed precision.
            def run_view(view_inputs: Batch) -> Tensor:
                return run_base_step(model, view_inputs, *args, **kwargs)

            if not self.consistency:
                return views[0].run_forward(run_view) * self.plan.pass_count, None
            self._paired_views = views
            loss = run_view(dict(views[0].inputs))
            if self._paired_views:
                raise InputError(
                    f"consistency_weight has no effect, because {type(self).__name__}.compute_loss "
                    "does not call super().compute_loss."
                )
            return loss, None

        loss, _ = run_step(
            self.plan,
            [self._get_site(name) for name in self._plan_inputs if self.plan.passes_per_copy],
            *self._build_views(inputs),
            is_paired=self.consistency is not None,
            compute_loss=run_pass,
            backward=lambda _: None,
            no_sync=lambda: self.accelerator.no_sync(model),
        )
        return loss

    def compute_loss(
        self,
        model: nn.Module,
        inputs: Batch,
        return_outputs: bool = False,
        num_items_in_batch: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Return the loss: in training, the consistency loss or one pass's fraction of the mean."""
        views, self._paired_views = self._paired_views, ()
        if self.consistency and views:
            if return_outputs:
                raise InputError("consistency_weight does not support return_outputs in training.")
            return self._compute_consistency_loss(
                self.consistency, model, views, num_items_in_batch
            )
        loss: Any = super().compute_loss(
            model, inputs, return_outputs, num_items_in_batch, **kwargs
        )
        return loss / self.plan.pass_count if model.training and not return_outputs else loss

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        """Log `logs`. A training loss gets the unweighted "divergence" in nats per label."""
        if self.consistency and "loss" in logs:
            divergence, label_count = self.accelerator.reduce(self._divergence_sums, "sum").tolist()
            logs["divergence"] = divergence / max(label_count, 1)
        if "loss" in logs or "train_loss" in logs:
            self._divergence_sums.zero_()
        super().log(logs, *args, **kwargs)

    def _build_consistency(self, weight: float, form: str | None) -> ConsistencyLoss | None:
        if not weight:
            if form is not None:
                raise InputError(
                    f"consistency_form={form!r} has no effect: pass a consistency_weight above 0."
                )
            return None
        consistency = ConsistencyLoss(weight) if form is None else ConsistencyLoss(weight, form)
        if self.plan.freelb or self.plan.copies > 1 or not self.plan.clean_pass_count:
            raise InputError(
                "consistency_weight compares the clean pass with one noisy pass, so the plan "
                "cannot have freelb, copies above 1 or clean_pass=False."
            )
        if self.compute_loss_func is not None:
            raise InputError("consistency_weight replaces the loss: remove compute_loss_func.")
        model: Any = self.model
        if not is_encoder_decoder(model) and getattr(model, "can_generate", bool)():
            raise InputError(
                "consistency_weight needs a classifier or an encoder-decoder, not the language "
                f"model {type(model).__name__}."
            )
        self.loss_is_scaled_for_ga = True
        return consistency

    def _validate_target_options(self, rate: float, has_plan_noise: bool, tokenizer: Any) -> None:
        if not 0 <= rate <= 1:
            raise InputError(f"perturb_target_rate must be between 0 and 1, not {rate}.")
        if rate and not self._method.adds_noise:
            raise InputError(f"perturb_target_rate={rate} has no effect: pass a perturb_method.")
        if has_plan_noise and not self.plan.passes_per_copy:
            raise InputError("embed_noise_target has no effect: pass a plan with noise or freelb.")
        if not (rate or has_plan_noise):
            return
        option = "perturb_target_rate" if rate else "embed_noise_target"
        model: Any = self.model
        if not (is_encoder_decoder(model) and model.can_generate()):
            raise InputError(
                f"{option} needs an encoder-decoder that generates text, not "
                f"{type(model).__name__}."
            )
        if tokenizer is None and has_two_vocabularies(model):
            raise InputError(
                f"{option} needs target_tokenizer, because the encoder and the decoder have "
                "different vocabularies."
            )

    def _add_protection(
        self, input_name: str, tokenizer: Any, prefixes: Iterable[str] | None
    ) -> None:
        special_ids = []
        if is_encoder_decoder(self.model):
            special_ids = get_config_special_ids(self.model, input_name)
            if tokenizer is None:
                logger.warning(
                    "Without processing_class, language tags and task prefixes get embedding "
                    "noise, unless all training rows start with them."
                )
        elif not prefixes:
            return
        dataset = self.train_dataset
        is_indexed = isinstance(dataset, Sized) and not isinstance(dataset, IterableDataset)
        is_target = input_name == DECODER_INPUT
        self._protections[input_name] = ProtectedTokens(
            tokenizer,
            iter_column(dataset, "labels" if is_target else SOURCE) if is_indexed else (),
            prefixes,
            is_target=is_target,
            special_ids=special_ids,
        )

    def _get_site(self, input_name: str) -> Site:
        model = self.accelerator.unwrap_model(self.model)
        protection = self._protections.get(input_name)
        find_protected = protection.find_protected if protection else None
        if is_encoder_decoder(model):
            return build_site(model, input_name, find_protected)
        pad_id = model.config.pad_token_id
        return Site(get_word_embedding(model), pad_id=pad_id, find_protected=find_protected)

    def _build_views(self, batch: Batch) -> tuple[View, View]:
        """Return the clean view of a training batch, and its view with token noise."""
        clean = dict(self._prepare_inputs(batch))
        if DECODER_INPUT in self._protections and clean.get(DECODER_INPUT) is None:
            model = self.accelerator.unwrap_model(self.model)
            clean[DECODER_INPUT] = build_decoder_input(model, clean["labels"])
        if self.perturbing_collator is None or SOURCE_NOISE_KEY not in clean:
            return View(clean), View(clean)
        noise, sentence_ids = {SOURCE: clean.pop(SOURCE_NOISE_KEY)}, clean.pop(SENTENCE_ID_KEY)
        if self._target_noise:
            # Not in the collator: loader workers would need a copy of the model for the shift.
            noise[DECODER_INPUT] = self._target_noise.sample_noise(
                clean[DECODER_INPUT], self.perturbing_collator.epoch, sentence_ids
            )
        if not self._method.zeroes_tokens:
            return View(clean), View(clean | noise)
        zeroed = [(self._get_site(name), clean[name], mask) for name, mask in noise.items()]
        return View(clean), View(clean, zeroed)

    def _compute_consistency_loss(
        self,
        consistency: ConsistencyLoss,
        model: nn.Module,
        views: Sequence[View],
        update_label_count: Any,
    ) -> Tensor:
        """Return the batch's fraction of the update's mean loss.

        The gradient is that of the total. The value, which `Trainer` only logs, is the clean view's
        cross-entropy, so that it is comparable with a baseline's.
        """
        config = getattr(self.model, "config", None)
        smoothing = self.args.label_smoothing_factor
        terms = compute_consistency_terms(consistency, model, views, config, smoothing)
        label_count = (views[0].inputs["labels"] != IGNORE_INDEX).sum()
        sums = terms.divergence.to(label_count.device), label_count
        self._divergence_sums += torch.stack(sums)
        if update_label_count is None:
            # Trainer does not count labels for a model whose `forward` takes no **kwargs.
            denominator = label_count.clamp(min=1) * self.current_gradient_accumulation_steps
        else:
            denominator = torch.as_tensor(update_label_count).clamp(min=1)
            if self.args.average_tokens_across_devices:
                # The count covers all processes, whose gradients are averaged.
                denominator = denominator / (self.accelerator.num_processes // self.get_tp_size())
        loss = terms.cross_entropy + (terms.total - terms.total.detach())
        mean_loss: Tensor = loss.to(denominator.device) / denominator
        return mean_loss


class NoisySeq2SeqTrainer(NoisyTrainer, Seq2SeqTrainer):
    """A `Seq2SeqTrainer`, with `predict_with_generate` and the options of `NoisyTrainer`."""
