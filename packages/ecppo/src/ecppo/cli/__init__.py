"""The `ecppo` command."""

import pkgutil
import sys

from ecppo.errors import UsageError, suggest
from ecppo.plugins import import_from_current_folder
from ecppo.store.records import versions
from ecppo.training.commands import INTERRUPTED, configure_process, exit_immediately, exit_status

# Imported on use, so that no command waits for another's libraries.
_COMMANDS = {
    "train": ("training:train", "train an agent and write a run folder"),
    "resume": ("training:resume", "continue a run from its checkpoint, or extend it"),
    "sweep": ("training:sweep", "train for several hyperparameter values, compiling once"),
    "eval": ("policies:evaluate", "measure a policy's episode returns, or record a video"),
    "export": ("policies:export", "write a policy as one .npz or .onnx file"),
    "plot": ("inspection:plot", "compare runs' learning curves"),
    "study": ("study:study", "run a grid of environments, agents and seeds"),
    "report": ("study:report", "write a study's tables and figures"),
    "info": ("inspection:info", "show devices, kernels and the choice of backend"),
}
# The others take their parts from a file, which may lie beside a stranger's modules.
_TYPED_PARTS = ("train", "sweep", "study")


def main(argv: list[str] | None = None) -> int:
    """Return 0, or 1 if part of the work failed, 2 for bad input and 130 if interrupted."""
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help"):
        print("usage: ecppo COMMAND [--help] ...\n")
        print(*(f"  {command:<8}{text}" for command, (_, text) in _COMMANDS.items()), sep="\n")
        return 0
    if name == "--version":
        print("ecppo", versions().get("ecppo", "(not installed)"))
        return 0
    if argv is None:  # The process is ours.
        if name in _TYPED_PARTS:
            import_from_current_folder()
        configure_process()
    status = exit_status(lambda: _dispatch(name, arguments), arguments)
    if argv is None and status == INTERRUPTED:
        exit_immediately(status)
    return status


def _dispatch(name: str, arguments: list[str]) -> int:
    if name not in _COMMANDS:
        raise UsageError(f"unknown command {name!r}. {suggest(name, _COMMANDS)}")
    return pkgutil.resolve_name(f"ecppo.cli.{_COMMANDS[name][0]}")(arguments)
