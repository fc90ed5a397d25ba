import uuid

import pytest

from streambuild.catalog import Storage
from streambuild.errors import ProjectError
from streambuild.project.sources import FileSource
from streambuild.warehouse.lookups import describe_file, load_file


@pytest.fixture
def source(tmp_path):
    def write(content, columns, format="csv", encoding=None):
        path = tmp_path / f"items.{format}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return FileSource(
            name="items", file="sources/items.yml", line=2, path=path,
            relative_path=f"lookups/{path.name}", format=format, columns=columns, encoding=encoding,
        )  # fmt: skip

    return write


@pytest.fixture
def load(client, source):
    """Loads a file as a build does, and gives the table's rows as text."""
    client.execute(f"CREATE DATABASE IF NOT EXISTS `{client.database}`")

    def rows(content, columns, format="csv", encoding=None):
        file, table = source(content, columns, format, encoding), uuid.uuid4().hex
        _, found = describe_file(client, file)
        client.execute(client.ddl.create_table(table, found, Storage("Memory")))
        load_file(client, file, table, found, table)
        select = f"SELECT * APPLY toString FROM {client.ddl.name(table)}"
        return [tuple(row.values()) for row in client.rows(select, {"max_threads": 1})]

    return rows


@pytest.fixture
def refusal(load):
    def text(*arguments):
        with pytest.raises(ProjectError) as caught:
            load(*arguments)
        return str(caught.value)

    return text
