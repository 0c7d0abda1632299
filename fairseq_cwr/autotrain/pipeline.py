"""The stages of `train`, in order. Each writes its result atomically, and is skipped if it has."""

import time
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from fairseq_cwr.atomic import write_lines_atomically
from fairseq_cwr.autotrain.backtranslation import (
    back_translate,
    read_monolingual_text,
    write_combined_data,
)
from fairseq_cwr.autotrain.data import CorpusSize, prepare_corpus
from fairseq_cwr.autotrain.initial_model import InitialModel
from fairseq_cwr.autotrain.listener import Listener, Progress
from fairseq_cwr.autotrain.machine import Machine
from fairseq_cwr.autotrain.options import TrainOptions
from fairseq_cwr.autotrain.planning import Planner, plan_baseline, select_architecture_flags
from fairseq_cwr.autotrain.report import RunResult, SystemOutput, evaluate_systems, write_report
from fairseq_cwr.autotrain.settings import describe_data_settings, describe_model_settings
from fairseq_cwr.autotrain.stage import ModelStage
from fairseq_cwr.autotrain.state import ModelRecord, RunState, check_settings, open_run_directory
from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.decoding.argument_names import keep_flag_names
from fairseq_cwr.decoding.model_paths import EXPORTED_WEIGHTS_NAME
from fairseq_cwr.decoding.translator import Translator
from fairseq_cwr.textfile import iter_lines

#: Of the time that is left when the stage starts.
_REVERSE_TRAINING_TIME_FRACTION, _BACK_TRANSLATION_TIME_FRACTION = 0.45, 0.25
#: The parallel pairs are repeated, so that there are about this many synthetic ones for each.
_MAX_SYNTHETIC_RATIO = 2
_UPSAMPLE_FLAG = "--upsample-primary"
#: With these flags, the user selects a checkpoint by its validation score.
_SELECTION_FLAGS = frozenset({"--patience", "--best-checkpoint-metric"})


@keep_flag_names()
def run_pipeline(options: TrainOptions, listener: Listener, start_time: float) -> RunResult:
    """Run or resume every stage. --max-minutes counts from `start_time`, a monotonic time."""
    with open_run_directory(options.output_directory) as state:
        return _Pipeline(options, state, listener, start_time).run_stages()


class _Pipeline:
    def __init__(
        self, options: TrainOptions, state: RunState, listener: Listener, start_time: float
    ) -> None:
        self._options, self._state, self._listener = options, state, listener
        self._directory = options.output_directory
        self._deadline = start_time + 60 * options.max_minutes if options.max_minutes else None
        self._data_directory = self._directory / "data"
        self._save_state = partial(state.write, self._directory)
        self._initial_model = options.init_path and InitialModel.load(
            options.init_path, options.prepare.languages
        )
        self._main_stage = ModelStage(
            "model",
            self._directory,
            self._data_directory,
            self._initial_model.checkpoint_path if self._initial_model else None,
            {"--cpu": ()} if options.cpu else {},
            exports_best=bool(options.init_path or _SELECTION_FLAGS & options.overrides.keys()),
        )
        self._reverse_stage = replace(
            self._main_stage, name="reverse model", directory=self._directory / "backtranslation"
        )
        self._baseline_stage = replace(
            self._main_stage, name="baseline", directory=self._directory / "baseline"
        )

    def run_stages(self) -> RunResult:
        options, baseline = self._options, self._baseline_stage
        self._prepare_data()
        stage, planner = self._main_stage, self._planner
        is_new = not (stage.has_started() or self._reverse_stage.has_started())
        if is_new and (note := planner.explain_long_run()):
            self._listener.show_message(note)
        if options.monolingual_path:
            stage, planner = self._plan_combined_stage(
                self._write_synthetic_data(options.monolingual_path)
            )
        needs_baseline = options.has_baseline and not baseline.model_directory.exists()
        if not stage.has_started():
            record = planner.plan_model(self._deadline, has_baseline=needs_baseline)
            self._state.models[stage.name] = record
            if note := planner.explain_short_run(record):
                self._listener.show_message(note)
        self._train_model(stage, planner, self._deadline, needs_baseline)
        outputs = [self._translate_test_set(stage)]
        if options.has_baseline:
            if not baseline.has_started():
                self._state.models[baseline.name] = plan_baseline(self._get_record(stage))
            self._train_model(baseline, self._planner, self._deadline)
            outputs.insert(0, self._translate_test_set(baseline))
        result = evaluate_systems(outputs, self._data_bin)
        write_report(result, self._directory)
        return result

    @cached_property
    def _data_bin(self) -> DataBin:
        return DataBin(self._data_directory, *self._options.prepare.languages)

    @cached_property
    def _planner(self) -> Planner:
        machine = Machine.detect(cpu=self._options.is_cpu_only, measure=bool(self._deadline))
        architecture = self._initial_model.architecture_flags if self._initial_model else None
        return Planner(self._options, CorpusSize.measure(self._data_bin), machine, architecture)

    def _prepare_data(self) -> None:
        """Reject a change of the settings that existing results depend on, and write the data."""
        options, state = self._options, self._state
        data_settings = describe_data_settings(options)
        model_settings = describe_model_settings(options)
        stages = self._main_stage, self._reverse_stage, self._baseline_stage
        has_data, has_model = (
            self._data_directory.exists(),
            any(map(ModelStage.has_started, stages)),
        )
        if has_data or has_model:
            check_settings(self._directory, state.data_settings, data_settings)
        if has_model:
            check_settings(self._directory, state.model_settings, model_settings)
        state.data_settings, state.model_settings = data_settings, model_settings
        self._save_state()
        if not has_data:
            vocab_from = self._initial_model.vocabulary_directory if self._initial_model else None
            self._listener.show_message(prepare_corpus(options, vocab_from, self._data_directory))

    def _write_synthetic_data(self, monolingual_path: Path) -> Path:
        """Train the reverse model and back-translate. Return the data-bin with both corpora."""
        stage = self._reverse_stage
        data_directory = stage.directory / "data"
        if data_directory.exists():
            return data_directory
        lines = read_monolingual_text(monolingual_path, self._data_bin)
        deadline = self._split_deadline(_REVERSE_TRAINING_TIME_FRACTION)
        # The reverse model does not translate the test set.
        planner = replace(self._planner, corpus=replace(self._planner.corpus, test_token_count=0))
        if not stage.has_started():
            self._state.models[stage.name] = planner.plan_model(deadline, is_reversible=True)
        self._train_model(stage, planner, deadline)

        deadline = self._split_deadline(_BACK_TRANSLATION_TIME_FRACTION)
        translator = self._load_translator(stage, reverse=True)
        chunk_directory = stage.directory / "translations"
        pairs = back_translate(lines, translator, chunk_directory, deadline, self._listener)
        summary = write_combined_data(pairs, self._data_bin, data_directory)
        self._listener.show_message(
            f"Back-translated {len(pairs):,} of {len(lines):,} distinct lines. {summary}"
        )
        return data_directory

    def _plan_combined_stage(self, data_directory: Path) -> tuple[ModelStage, Planner]:
        """Return the stage that continues from the reverse model on both corpora."""
        planner, reverse_stage = self._planner, self._reverse_stage
        corpus = CorpusSize.measure(DataBin(data_directory, *self._options.prepare.languages))
        synthetic_ratio = corpus.pair_count / planner.corpus.pair_count - 1
        repeat_count = max(1, round(synthetic_ratio / _MAX_SYNTHETIC_RATIO))
        values = self._options.overrides.get(_UPSAMPLE_FLAG, (str(repeat_count),))
        stage = replace(
            self._main_stage,
            data_directory=data_directory,
            initial_checkpoint=reverse_stage.model_directory / EXPORTED_WEIGHTS_NAME,
            extra_flags=self._main_stage.extra_flags | {_UPSAMPLE_FLAG: values},
        )
        architecture = planner.architecture_flags or select_architecture_flags(
            self._get_record(reverse_stage)
        )
        return stage, replace(planner, corpus=corpus, architecture_flags=architecture)

    def _train_model(
        self,
        stage: ModelStage,
        planner: Planner,
        deadline: float | None,
        has_baseline: bool = False,
    ) -> None:
        if not stage.model_directory.exists():
            record = self._get_record(stage)
            budget = (
                planner.build_budget(record.flags, deadline, has_baseline) if deadline else None
            )
            self._get_translation_path(stage).unlink(missing_ok=True)
            stage.train_model(record, budget, self._save_state, self._listener)

    def _translate_test_set(self, stage: ModelStage) -> SystemOutput:
        path = self._get_translation_path(stage)
        if not path.exists():
            lines = list(iter_lines(self._data_directory / f"test.{self._data_bin.source}"))
            completed_count = 0

            def show_progress(line_count: int) -> None:
                nonlocal completed_count
                completed_count += line_count
                self._listener.show_progress(Progress("test set", completed_count, len(lines), {}))

            write_lines_atomically(path, self._load_translator(stage)(lines, show_progress))
        record = self._get_record(stage)
        return SystemOutput(stage.name, path, record, stage.format_commands(record))

    def _load_translator(self, stage: ModelStage, reverse: bool = False) -> Translator:
        return Translator(stage.model_directory, reverse=reverse, cpu=self._options.is_cpu_only)

    def _get_record(self, stage: ModelStage) -> ModelRecord:
        return self._state.models[stage.name]

    def _get_translation_path(self, stage: ModelStage) -> Path:
        return stage.directory / f"translation.{self._options.prepare.target}"

    def _split_deadline(self, fraction: float) -> float | None:
        """Return the time at which `fraction` of the time that is left now has passed."""
        now = time.monotonic()
        return self._deadline and now + fraction * (self._deadline - now)
