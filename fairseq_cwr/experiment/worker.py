"""Execute the remaining steps of one run inside a job: training, decoding and scoring."""

import logging
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from submitit.helpers import Checkpointable

from fairseq_cwr.errors import InputError
from fairseq_cwr.experiment.inference import decode_split, translate_corruptions
from fairseq_cwr.experiment.run import Run, ValidationScores
from fairseq_cwr.experiment.study import write_record

logger = logging.getLogger(__name__)

#: The minimum that `compare` accepts. Validation uses only the score, not its interval.
_MIN_RESAMPLES = 20


class _Worker(Checkpointable):
    """The job's entry point. submitit requeues a `Checkpointable` after preemption or timeout."""

    def __call__(self, run: Run, environment: Mapping[str, str]) -> None:
        os.environ.update(environment)
        os.chdir(run.study.root)
        with run.make_lock():
            _redirect_output(run.log_file)
            try:
                _complete_run(run)
            except Exception as error:
                is_input_error = isinstance(error, InputError)
                reason = str(error) if is_input_error else f"{type(error).__name__}: {error}"
                logger.error("%s", reason, exc_info=not is_input_error)
                run.failure_file.write_text(reason.strip().split("\n")[0], encoding="utf-8")


WORKER = _Worker()  # type: ignore[no-untyped-call]


def _complete_run(run: Run) -> None:
    if run.read_training() is None:
        # Deferred: it imports torch, which must see the job's environment.
        from fairseq_cwr.experiment.training import train_model

        write_record(run.training_file, train_model(run))
        # A diverged run has no model, so its checkpoints are the only copy of its weights.
        if run.study.keep_checkpoints == "none" and not run.has_diverged():
            shutil.rmtree(run.save_dir, ignore_errors=True)
    if run.has_diverged():
        return
    decode_split(run, "valid")
    reference = run.study.get_reference_path(run.corpus, "valid")
    outputs = {"run": run.get_output_path("valid")}
    [result] = run.corpus.compare_systems(outputs, reference, resamples=_MIN_RESAMPLES).systems
    scores = {key: score.score for key, score in result.scores.items()}
    write_record(run.scores_file, ValidationScores(scores=scores))
    if run.test:
        decode_split(run, "test")
    translate_corruptions(run)


def _redirect_output(log_file: Path) -> None:
    """Append this process's standard output, standard error and logging to `log_file`."""
    with log_file.open("ab") as log:
        log.write(b"\n")  # A killed attempt may have left an incomplete line.
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            os.dup2(log.fileno(), stream.fileno())
    logging.basicConfig(
        format="%(asctime)s | %(levelname)s | %(name)s | %(message)s",
        datefmt="%Y-%m-%d %H:%M:%S",
        level=logging.INFO,
        stream=sys.stdout,
        force=True,
    )
    # This package logs commands, which have no prefix so that they can be copied to a shell.
    package_logger = logging.getLogger(__package__)
    package_logger.handlers = [logging.StreamHandler(sys.stdout)]
    package_logger.propagate = False
