"""`streambuild docs`."""

import re
import shutil

from click.testing import CliRunner

from streambuild.cli.main import program
from tests.harness.servers import REPOSITORY

ODD = """MODEL (kind view, description "<script>alert(1)</script>");
SELECT a::String AS a FROM s3('https://user:in-address@bucket/x.csv', 'in-key', 'in-secret', 'CSV')"""


def test_the_pages_stand_alone_and_show_no_secret(tmp_path, monkeypatch):
    root = shutil.copytree(
        REPOSITORY / "example_project", tmp_path / "shop", ignore=shutil.ignore_patterns("target", ".*")
    )
    monkeypatch.setenv("PASSWORD", "in-environment")
    source = (root / "sources/shop.yml").read_text()
    settings = "settings: {kafka_sasl_password: in-file, kafka_ssl_key_password: '${ENV:PASSWORD}'}"
    (root / "sources/shop.yml").write_text(source.replace("kind: kafka", f"kind: kafka\n    {settings}", 1))
    odd = root / "pipelines/pl__orders/Odd.sql"
    odd.write_text(ODD)

    def docs():
        return CliRunner().invoke(program, ["docs", "--project-dir", str(root)], catch_exceptions=False)

    assert docs().exit_code == 0
    folder = root / "target/docs"
    pages = {path.name: path.read_text() for path in folder.iterdir()}
    everything = "".join(pages.values())
    assert set(re.findall(r'(?:href|src)="([^"]*)"', everything)) == pages.keys()
    assert "<script" not in everything and "&lt;script&gt;" in pages["index.html"]
    assert not re.search("in-(address|key|secret|file|environment)", everything)
    assert "order_events</a>.kafka_value" in pages["about-order_updates.html"]
    assert all(f'href="{name}"' in pages["lineage.html"] for name in pages if name.startswith("about-"))

    odd.unlink()
    (folder / "mine.html").write_text("Mine")
    assert docs().exit_code == 0
    assert {path.name for path in folder.iterdir()} == {name for name in pages if "odd" not in name} | {
        "mine.html"
    }
    (folder / "index.html").write_text("Mine")
    assert "nothing was written" in docs().output and (folder / "index.html").read_text() == "Mine"
