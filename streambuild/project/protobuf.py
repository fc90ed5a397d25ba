"""Compiles `.proto` files, and writes a message with all that it imports as one text for ClickHouse."""

import importlib.util
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool

from streambuild.errors import Diagnostic, ProjectError

# The message's name in the text that ClickHouse gets.
ROOT = "Message"
# ClickHouse knows wrappers such as StringValue by their full names, so the whole text is in their package.
_PACKAGE = "google.protobuf"
_COMPLAINT = re.compile(r"(.+?\.proto):(\d+):(\d+): (?!warning)(.*)")
_Field = descriptor_pb2.FieldDescriptorProto


def import_folders(root: Path, file: Path) -> list[Path]:
    """An import is looked for beside the file, and then in each folder above it, up to the project's."""
    return [folder for folder in file.parents if folder.is_relative_to(root)]


def compile_proto(root: Path, file: Path, folders: Iterable[Path]) -> bytes:
    """The descriptors of the file and of its imports, serialized. Raises ProjectError."""

    def from_root(path: Path) -> str:
        return f"./{path.relative_to(root)}" if path.is_relative_to(root) else str(path)

    common = importlib.util.find_spec("google.type")
    includes = [f"-I{from_root(folder)}" for folder in folders]
    includes += [f"-Igoogle/type={path}" for path in (common and common.submodule_search_locations) or ()]
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "descriptors"
        # In a process of its own, because protoc writes its errors straight to the terminal.
        protoc = [sys.executable, "-P", "-m", "grpc_tools.protoc", "--include_imports", f"-o{output}"]
        done = subprocess.run(
            [*protoc, *includes, from_root(file)], cwd=root, capture_output=True, text=True, errors="replace"
        )
        if done.returncode == 0:
            return output.read_bytes()
    placed = [
        Diagnostic(message, Path(name).as_posix(), int(line), int(column))
        for name, line, column, message in _COMPLAINT.findall(done.stderr)
    ]
    raise ProjectError(placed[:10] or [Diagnostic(done.stderr.strip(), Path(from_root(file)).as_posix())])


def file_paths(descriptors: bytes) -> list[str]:
    """The compiled files, as they are imported."""
    return [file.name for file in descriptor_pb2.FileDescriptorSet.FromString(descriptors).file]


def messages_of(descriptors: bytes) -> dict[str, Any]:
    """The descriptor of each message in the compiled file, by its name without the package."""
    pool = descriptor_pool.DescriptorPool()
    files = [
        pool.AddSerializedFile(file.SerializeToString())
        for file in descriptor_pb2.FileDescriptorSet.FromString(descriptors).file
    ]

    def walk(messages: Iterable[Any]) -> Iterator[Any]:
        for message in messages:
            yield message
            yield from walk(message.nested_types)

    found = walk(files[-1].message_types_by_name.values())
    return {message.full_name.removeprefix(f"{files[-1].package}."): message for message in found}


def field_path(message: Any, column: str) -> list[Any]:
    """The fields that lead to a column's value, as ClickHouse finds them. Empty if there is none.

    Letter case does not count, and `customer_id` also finds the field `id` of the field `customer`.
    """
    fields = {field.name.lower(): field for field in message.fields}
    if field := fields.get(column.lower()):
        return [field]
    for name, field in fields.items():
        is_inside = field.message_type and column.lower().startswith(f"{name}_")
        if is_inside and (inner := field_path(field.message_type, column[len(name) + 1 :])):
            return [field, *inner]
    return []


def header_bytes(file: Any, full_name: str) -> int | None:
    """The length of the registry's header for a message of a FileDescriptorProto. None if it has no such.

    The header is a zero, a schema id of four bytes, and the message's place in its file.
    """
    place, siblings = [], file.message_type
    for name in full_name.removeprefix(f"{file.package}.").split("."):
        names = [message.name for message in siblings]
        if name not in names:
            return None
        place.append(names.index(name))
        siblings = siblings[place[-1]].nested_type
    # The first message is one zero. Any other is a count and that many indexes, each a zigzag varint.
    numbers = [0] if place == [0] else [len(place), *place]
    return 5 + sum(number.bit_length() // 7 + 1 for number in numbers)


def file_proto(message: Any) -> Any:
    return descriptor_pb2.FileDescriptorProto.FromString(message.file.serialized_pb)


def type_word(number: Any) -> str:
    """The word for a type of field, such as `int64`."""
    return str(_Field.Type.Name(number)).removeprefix("TYPE_").lower()


def standalone_schema(fields: Iterable[Any]) -> str:
    """A schema without imports, in which the message `ROOT` has these fields."""
    # Grows while it is read, as each type names the types that it uses.
    used: list[Any] = []

    def type_name(field: Any) -> str:
        named = field.message_type or field.enum_type
        if named is None:
            return type_word(field.type)
        if named not in used:
            used.append(named)
        return f".{_PACKAGE}.{_flat_name(named)}" + (".Value" if field.enum_type else "")

    def declare(field: Any) -> str:
        if field.message_type and field.message_type.GetOptions().map_entry:
            kind = "map<{}, {}>".format(*map(type_name, field.message_type.fields))
        else:
            kind = f"{'repeated' if field.is_repeated else 'optional'} {type_name(field)}"
        return f"{kind} {field.name} = {field.number}{_default(field)};"

    def body(fields: Iterable[Any]) -> str:
        return " ".join(map(declare, sorted(fields, key=lambda field: field.number)))

    # Only proto2 can say all that both syntaxes can, and they are the same on the wire.
    lines = [f'syntax = "proto2"; package {_PACKAGE};', f"message {ROOT} {{ {body(set(fields))} }}"]
    for named in used:
        inside = body(named.fields) if hasattr(named, "fields") else _enum(named)
        lines.append(f"message {_flat_name(named)} {{ {inside} }}")
    return " ".join(lines)


def _flat_name(named: Any) -> str:
    return str(named.full_name.removeprefix(f"{_PACKAGE}.").replace(".", "_"))


def _enum(enum: Any) -> str:
    """It is put inside a message, since the values of all enums in one scope must differ."""
    aliases = "option allow_alias = true; " * enum.GetOptions().allow_alias
    return f"enum Value {{ {aliases}{' '.join(f'{each.name} = {each.number};' for each in enum.values)} }}"


def _default(field: Any) -> str:
    if not field.has_default_value:
        return ""
    value = field.default_value
    if field.enum_type:
        text = field.enum_type.values_by_number[value].name
    elif isinstance(value, str | bytes):
        raw = value.encode() if isinstance(value, str) else value
        text = '"' + "".join(f"\\{byte:03o}" for byte in raw) + '"'
    else:
        text = json.dumps(value) if isinstance(value, bool) else repr(value)
    return f" [default = {text}]"
