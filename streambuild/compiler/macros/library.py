"""Loads the functions under `macros/` for the length of one compile, and calls them."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib.util import module_from_spec, spec_from_file_location
from inspect import isfunction, unwrap
from pathlib import Path
from types import MappingProxyType, ModuleType
from typing import Any

from streambuild.errors import StreamBuildError, did_you_mean
from streambuild.project.files import find_files, read_text
from streambuild.project.problems import Problems
from streambuild.project.settings import Settings

# Loading changes the interpreter's import state, which threads share.
_LOADING = threading.RLock()


class BrokenMacros(StreamBuildError):
    """A macro is unknown, but it may be defined in a file that failed to load, which is already reported."""


class Macros:
    def __init__(self, root: Path, problems: Problems) -> None:
        self.root = root.absolute()
        self.problems = problems
        self.functions: dict[str, Callable[..., Any]] = {}
        self.files: dict[str, str] = {}
        self.complete = True

    def call(self, settings: Settings, name: str, positional: Sequence[Any], named: Mapping[str, Any]) -> Any:
        code = unwrap(self.find(name)).__code__
        if code.co_argcount and code.co_varnames[0] == "ctx":
            positional = [_context(settings), *positional]
        return self.run(name, positional, named)

    def find(self, name: str) -> Callable[..., Any]:
        if name not in self.functions:
            hint = did_you_mean(name, self.functions) or "Macros are the public functions in macros/*.py."
            raise (StreamBuildError if self.complete else BrokenMacros)(f"Unknown macro `{name}`.", hint)
        return self.functions[name]

    def run(self, name: str, positional: Sequence[Any], named: Mapping[str, Any]) -> Any:
        function = self.find(name)
        try:
            with redirect_stdout(sys.stderr):
                return function(*positional, **named)
        except (Exception, SystemExit) as error:
            file, line = self._raised_at(error) or (
                self.files[name],
                unwrap(function).__code__.co_firstlineno,
            )
            message = f"Macro `{name}` failed at {file}:{line}: {_describe(error)}"
            raise StreamBuildError(message, "Fix the macro or its arguments.") from None

    def text(self, name: str, value: object) -> str:
        if not isinstance(value, str):
            message = f"Macro `{name}` in {self.files[name]} returned {type(value).__name__}, not text."
            raise StreamBuildError(message, "Return a str.")
        return value

    def name_source(self, settings: Settings, name: str, topic: str) -> str:
        return self.text(name, self.call(settings, name, [topic], {}))

    def load(self, file: str) -> None:
        module = self._import(file)
        if module is None:
            self.complete = False
            return
        for name, value in list(vars(module).items()):
            if name.startswith("_") or not callable(value) or not isfunction(unwrap(value)):
                continue
            if value.__module__ != module.__name__:
                continue
            if name in self.functions:
                message = f"Macro `{name}` is also defined in {self.files[name]}."
                line = unwrap(value).__code__.co_firstlineno
                self.problems.error(message, file, line, hint="Rename one, or start its name with `_`.")
            else:
                self.functions[name], self.files[name] = value, file

    def _import(self, file: str) -> ModuleType | None:
        name = file.removesuffix(".py").replace(".", "_").replace("/", ".")
        if name in sys.modules:
            return sys.modules[name]
        source = read_text(self.root, file, self.problems)
        spec = spec_from_file_location(name, self.root / file)
        if source is None or spec is None:
            return None
        sys.modules[name] = module = module_from_spec(spec)
        try:
            with redirect_stdout(sys.stderr):
                exec(compile(source, self.root / file, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            file, line = self._raised_at(error) or (file, 1)
            self.problems.error(f"Cannot load these macros: {_describe(error)}", file, line)
            return None
        return module

    def _raised_at(self, error: BaseException) -> tuple[str, int] | None:
        """The file and line of the traceback's innermost frame under `macros/`."""
        places = []
        frame = error.__traceback__
        while frame:
            places.append((frame.tb_frame.f_code.co_filename, frame.tb_lineno))
            frame = frame.tb_next
        if isinstance(error, SyntaxError):
            places.append((error.filename or "", error.lineno or 1))
        for file, line in reversed(places):
            if Path(file).is_relative_to(self.root / "macros"):
                return Path(file).relative_to(self.root).as_posix(), line
        return None


@contextmanager
def loaded_macros(root: Path, problems: Problems) -> Iterator[Macros]:
    macros = Macros(root, problems)
    files = [file for file in find_files(root, "macros", ".py", problems) if "/_" not in file]
    if not files:
        yield macros
        return
    with _LOADING, _importable(macros.root / "macros", [macros.root / file for file in files]):
        for file in files:
            macros.load(file)
        yield macros


@contextmanager
def _importable(directory: Path, files: list[Path]) -> Iterator[None]:
    """Lets macros import each other. Nothing is cached, on disk or in memory, so edits always count."""
    folders = list(dict.fromkeys([str(directory), *(str(file.parent) for file in files)]))
    inside = f"{directory}{os.sep}"
    package = ModuleType("macros")
    package.__path__ = [str(directory)]
    known, hidden, wrote_none = set(sys.modules), sys.modules.get("macros"), sys.dont_write_bytecode
    sys.modules["macros"], sys.dont_write_bytecode = package, True
    # Last, so that a macros/json.py does not replace the standard module.
    sys.path += folders
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote_none
        sys.path[:] = [folder for folder in sys.path if folder not in folders]
        locations = {name: _location(sys.modules[name]) for name in set(sys.modules) - known}
        for name, location in locations.items():
            if name.partition(".")[0] == "macros" or location.startswith(inside):
                del sys.modules[name]
        if hidden:
            sys.modules["macros"] = hidden
        for folder in list(sys.path_importer_cache):
            if f"{folder}{os.sep}".startswith(inside):
                del sys.path_importer_cache[folder]


def _location(module: ModuleType) -> str:
    attributes = getattr(module, "__dict__", {})
    return str(attributes.get("__file__") or next(iter(attributes.get("__path__", ())), ""))


def _context(settings: Settings) -> object:
    from streambuild.compiler.macros.models import MacroContext

    return MacroContext(
        adapter_name="clickhouse",
        dialect="clickhouse",
        target_name=settings.target,
        database=settings.database,
        schema=None,
        virtual_environments=settings.pipeline_mode == "virtual",
        variables=MappingProxyType(settings.variables),
    )


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"
