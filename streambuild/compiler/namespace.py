"""The namespace that pipelines, sources and models share, and what a reference finds in it."""

from dataclasses import field

from streambuild.compiler.file_text import FileText
from streambuild.compiler.graph import Model
from streambuild.compiler.model import ModelDraft
from streambuild.errors import did_you_mean
from streambuild.frozen import frozen
from streambuild.project.load import Project
from streambuild.project.problems import Problems
from streambuild.project.sources import Source
from streambuild.sql.parameters import read_arguments
from streambuild.sql.query import Reference

# Each suggestion reads every name, so a large project with many mistakes gets only so many.
_MOST_SUGGESTIONS = 50


@frozen
class Namespace:
    project: Project
    problems: Problems
    # The file of every model, whether it is valid, broken or disabled.
    files: dict[str, str] = field(default_factory=dict)
    drafts: dict[str, ModelDraft] = field(default_factory=dict)
    # Maps each disabled model to its pipeline.
    disabled: dict[str, str] = field(default_factory=dict)
    _suggestions: dict[str, str | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, source in self.project.sources.items():
            if name in self.project.pipelines:
                self._taken(name, "a pipeline", source.file, source.line)

    def claim(self, name: str, file: str) -> None:
        """Takes the name for the model in `file`, or reports that it is taken."""
        if name in self.files:
            self._taken(name, f"the model in {self.files[name]}", file)
        elif name in self.project.sources:
            self._taken(name, f"the source in {self.project.sources[name].file}", file)
        elif name in self.project.pipelines:
            self._taken(name, "a pipeline", file)
        else:
            self.files[name] = file

    def _taken(self, name: str, owner: str, file: str, line: int = 1) -> None:
        hint = "Pipelines, sources and models share one namespace. Rename one of the two."
        self.problems.error(f"The name `{name}` is already that of {owner}.", file, line, hint=hint)

    def is_source(self, name: str) -> bool:
        return name in self.project.sources or name in self.project.broken

    def resolve(self, reference: Reference, file_text: FileText) -> ModelDraft | Source | None:
        """The model or source that a reference names.

        If there is none, returns None and reports why, unless the input is only broken and its own mistake
        has been reported.
        """
        name, offset = reference.name, reference.start
        is_source = self.is_source(name)
        if reference.function == "source" and is_source:
            _check_use(reference, None, file_text)
            return self.project.sources.get(name)
        if reference.function == "ref" and name in self.files:
            if name in self.disabled:
                hint = "Enable it, or disable what reads it too."
                file_text.error(f"The model `{name}` is disabled.", offset, hint)
            if draft := self.drafts.get(name):
                _check_use(reference, draft.model, file_text)
            return draft
        if is_source:
            file_text.error(f"`{name}` is a source, not a model.", offset, "Name a model that reads it.")
        elif name in self.files:
            file_text.error(f"`{name}` is a model, not a source.", offset, f'Write __ref("{name}").')
        elif reference.function == "source":
            hint = did_you_mean(name, self.project.sources) or "Declare it in a file under sources/."
            file_text.error(f"Unknown source `{name}`.", offset, hint)
        else:
            if name not in self._suggestions and len(self._suggestions) < _MOST_SUGGESTIONS:
                self._suggestions[name] = did_you_mean(name, [*self.files, *self.project.sources])
            hint = self._suggestions.get(name) or "A model is named after its file, without `.sql`."
            file_text.error(f"Unknown model `{name}`.", offset, hint)
        return None


def _check_use(reference: Reference, model: Model | None, file_text: FileText) -> None:
    """`model` is None for a source."""
    name, parameters = reference.name, model.parameters if model else {}
    if reference.is_looked_up and not (model and model.dictionary):
        hint = "Look up a `kind dictionary` model that reads it, or join it."
        file_text.error(f"`{name}` is not a dictionary.", reference.start, hint)
    elif reference.arguments and not parameters:
        file_text.error(f"`{name}` takes no parameters.", reference.start, "Remove the arguments.")
    # A test's mock has no text that could give any.
    elif (
        parameters
        and reference.end > reference.start
        and read_arguments(reference.arguments).keys() != parameters.keys()
    ):
        listed = ", ".join(f"{{{key}:{type_}}}" for key, type_ in parameters.items())
        hint = f'Write __ref("{name}")({" = ..., ".join(parameters)} = ...).'
        file_text.error(f"`{name}` takes {listed}.", reference.start, hint)
