"""Patches to the help texts and error reporting of fairseq's commands."""

import argparse
import functools
import sys
import warnings
from types import SimpleNamespace, TracebackType
from typing import Any

from fairseq_cwr.errors import InputError
from fairseq_cwr.patches.plugin import PLUGIN_TASK_NAMES, get_config_name

_HELP_FLAGS = ("-h", "--help")


class _StringHelpParser(argparse.ArgumentParser):
    def add_argument(self, *args: Any, **kwargs: Any) -> argparse.Action:
        if kwargs.get("help") is not None:
            kwargs["help"] = str(kwargs["help"])
        return super().add_argument(*args, **kwargs)


def fix_hydra_help(fairseq: Any) -> None:
    """Make Hydra build its command line with a parser that converts help texts to strings.

    Upstream defect: hydra-core 1.3.2, which fairseq pins, passes an object as a help text. From
    Python 3.14 argparse rejects it, so `fairseq-hydra-train` cannot start.
    """
    vars(sys.modules["hydra._internal.utils"])["argparse"] = SimpleNamespace(
        **{**vars(argparse), "ArgumentParser": _StringHelpParser}
    )


def silence_hydra_warnings(dataclass_utils: Any) -> None:
    """Ignore Hydra's warnings while fairseq converts its flags to a config.

    Upstream defect: it calls deprecated Hydra functions, so every command starts with 15 lines of
    warnings that a user cannot act on.
    """
    original = dataclass_utils.convert_namespace_to_omegaconf

    @functools.wraps(original)
    def convert_namespace_to_omegaconf(args: argparse.Namespace) -> Any:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return original(args)

    dataclass_utils.convert_namespace_to_omegaconf = convert_namespace_to_omegaconf


def list_task_flags(options: Any) -> None:
    """Make --help list the flags of the selected --task.

    Upstream defect: `parse_args_and_arch` handles --help before it adds the task's flags.
    """
    original = options.parse_args_and_arch

    @functools.wraps(original)
    def parse_args_and_arch(
        parser: argparse.ArgumentParser,
        input_args: list[str] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        from fairseq.tasks import TASK_REGISTRY

        argv = sys.argv[1:] if input_args is None else input_args
        if any(flag in argv for flag in _HELP_FLAGS):
            task_parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
            task_parser.add_argument("--task", default=parser.get_default("task"))
            if task := TASK_REGISTRY.get(task_parser.parse_known_args(argv)[0].task):
                task.add_args(parser)
        return original(parser, input_args, *args, **kwargs)

    options.parse_args_and_arch = parse_args_and_arch


def reject_training_flags(options: Any) -> None:
    """Call `validate_inference_args` of this plugin's tasks in the commands that do not train.

    Upstream defect: every command accepts all of a task's flags, and ignores those for training.
    """
    original = options.parse_args_and_arch

    @functools.wraps(original)
    def parse_args_and_arch(parser: argparse.ArgumentParser, *args: Any, **kwargs: Any) -> Any:
        from fairseq.tasks import get_task

        parsed = original(parser, *args, **kwargs)
        # Only the commands that load a trained model have --path.
        if getattr(parsed, "task", None) in PLUGIN_TASK_NAMES and hasattr(parsed, "path"):
            get_task(parsed.task).validate_inference_args(parsed)
        return parsed

    options.parse_args_and_arch = parse_args_and_arch


def validate_before_start(distributed_utils: Any) -> None:
    """Call `validate_config` of this plugin's tasks before training starts or ranks are spawned.

    Upstream defect: a task first sees its flags after the whole config has been logged, and its
    model and criterion after the model has been logged too.
    """
    original = distributed_utils.call_main

    @functools.wraps(original)
    def call_main(cfg: Any, main: Any, **kwargs: Any) -> Any:
        from fairseq import tasks, utils
        from fairseq.dataclass.initialize import add_defaults

        name = get_config_name(cfg.task)
        # fairseq-validate and fairseq-eval-lm also start here, with no --arch.
        if name in PLUGIN_TASK_NAMES and cfg.model is not None:
            # Under fairseq-hydra-train, neither step has been done for the plugin yet.
            utils.import_user_module(SimpleNamespace(user_dir=cfg.common.user_dir or "fairseq_cwr"))
            add_defaults(cfg)
            tasks.get_task(name).validate_config(cfg)
        return original(cfg, main, **kwargs)

    distributed_utils.call_main = call_main


def print_input_errors(fairseq: Any) -> None:
    """Make fairseq's commands print an `InputError` as one line.

    Upstream defect: they have no error handler, so invalid input ends in a traceback.
    """
    if "fairseq_cli" not in sys.modules:
        return
    print_traceback = sys.excepthook

    def print_error(
        error_type: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, InputError):
            # fairseq's commands do not pass through cli/, so their error output is here.
            print(f"fairseq_cwr: error: {error}", file=sys.stderr)  # noqa: T201
        else:
            print_traceback(error_type, error, traceback)

    sys.excepthook = print_error
