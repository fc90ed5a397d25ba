"""A temporary sandbox, for work that must leave nothing behind."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streambuild.sandbox import control


@contextmanager
def throwaway_sandbox() -> Iterator[control.Sandbox]:
    with tempfile.TemporaryDirectory(prefix="streambuild-") as parent:
        folder = Path(parent) / "sandbox"
        try:
            yield control.start(folder, ends_with_caller=True)
        finally:
            control.stop(folder)
