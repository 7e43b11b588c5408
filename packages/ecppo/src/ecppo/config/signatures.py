"""Settings that name code are signed, to tell a user's own files from everyone else's.

As with Jupyter's notebooks, a signature is an HMAC under a secret that only the user can read.
"""

import hmac
import json
import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock

from ecppo.files import write_atomically


def sign(settings: Mapping[str, Any]) -> str | None:
    """Sign `settings`, or give None where no secret can be kept, as in a read-only home."""
    try:
        if not _secret_file().exists():
            _create_secret(_secret_file())
    except OSError:
        return None
    return _digest(settings)


def is_signed(settings: Mapping[str, Any], signature: Any) -> bool:
    """Say whether this user made `signature` for just these `settings`."""
    expected = _digest(settings) if isinstance(signature, str) and signature.isascii() else None
    return expected is not None and hmac.compare_digest(expected, signature)


def _digest(settings: Mapping[str, Any]) -> str | None:
    try:
        secret = _secret_file().read_bytes()
    except OSError:
        return None
    message = json.dumps(settings, sort_keys=True).encode()
    # Anyone could sign under an empty secret.
    return hmac.new(secret, message, "sha256").hexdigest() if secret else None


def _secret_file() -> Path:
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
    return Path(data) / "ecppo" / "secret"


def _create_secret(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with filelock.FileLock(path.with_suffix(".lock")):  # A study's workers all start at once.
        if not path.exists():
            with write_atomically(path) as file:
                Path(file.name).chmod(0o600)
                file.write(secrets.token_bytes(32))
