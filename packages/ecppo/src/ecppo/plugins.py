"""Finding users' own parts by name, and reporting what is wrong with them."""

import contextlib
import pkgutil
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from ecppo.errors import UsageError

# Stored in place of a name for a part that was passed as an object.
OBJECT_PREFIX = "object:"


def find(setting: str, name: str) -> Any:
    """Import the object that `module:name` refers to."""
    if name.startswith(OBJECT_PREFIX):
        raise UsageError(
            f"this run's {setting} was a Python object ({name.removeprefix(OBJECT_PREFIX)}), which "
            f"a run folder cannot hold. Pass it again from Python, as {setting}=..."
        )
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(
            f"cannot find {setting} {name!r}: {error}. Write module:name, with the module "
            "installed or in the current folder."
        ) from error


def import_from_current_folder() -> None:
    """Let `module:name` be a file here. It comes last, so that it shadows no library."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def name_of_object(part: Any) -> str:
    return OBJECT_PREFIX + getattr(part, "__qualname__", type(part).__qualname__)


@contextlib.contextmanager
def blame(call: str) -> Iterator[None]:
    """Turn a failure in a user's code into a UsageError that names the call and keeps the cause."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        summary = str(error).strip().partition("\n")[0]
        hint = ""
        if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
            hint = " It runs under jax.jit: use jax.numpy, and jnp.where in place of `if`."
        kind = type(error).__name__
        raise UsageError(f"{call} raised {kind}{_location(error)}: {summary}{hint}") from error


def _location(error: Exception) -> str:
    """Name the innermost line of the user's own code, since commands show no traceback."""
    paths = sysconfig.get_paths()
    libraries = (paths["stdlib"], paths["purelib"], paths["platlib"], str(Path(__file__).parent))
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith((*libraries, "<")):
            return f" at {frame.filename}:{frame.lineno}"
    return ""


def require_same_arrays(
    first: Any, second: Any, what: str, first_call: str, second_call: str, *, dtypes: bool = True
) -> None:
    """Raise unless two pytrees have equal structure, shapes and dtypes."""

    def describe(tree: Any) -> dict[str, str]:
        return {
            jax.tree_util.keystr(path): f"{leaf.dtype if dtypes else 'shape '}{list(leaf.shape)}"
            for path, leaf in jax.tree.leaves_with_path(tree)
        }

    before, after = describe(first), describe(second)
    for path in sorted(before | after):
        if before.get(path) != after.get(path):
            raise UsageError(
                f"{what}{path} is {before.get(path, 'absent')} after {first_call} but "
                f"{after.get(path, 'absent')} after {second_call}; they must agree."
            )
