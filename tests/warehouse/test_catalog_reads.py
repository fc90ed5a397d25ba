"""What a plan asks the server does not grow with the project."""

from streambuild.warehouse.client import Client
from tests.harness.project import PARSED_FROM_TABLE, SUMMING, TOTALS


def test_a_plan_reads_the_catalog_in_a_fixed_number_of_queries(project, monkeypatch):
    def queries_of_a_plan():
        sent = []

        def noting(send):
            return lambda client, sql, *more, **named: sent.append(sql) or send(client, sql, *more, **named)

        project.build()
        with monkeypatch.context() as patch:
            patch.setattr(Client, "raw", noting(Client.raw))
            patch.setattr(Client, "execute", noting(Client.execute))
            assert project.json("plan")["changes"]
        # The server also tries each model's SQL, which reads no catalog.
        return [sql for sql in sent if not sql.startswith(("DESCRIBE", "EXPLAIN", "CREATE TEMPORARY"))]

    project.with_stream(adopted=True)
    few = queries_of_a_plan()
    for number in range(2):
        source, pipeline = f"events{number}", f"pl__more{number}"
        project.adopted_source(source, table=f"incoming{number}")
        project.model(f"parsed{number}", PARSED_FROM_TABLE.replace("events", source), "", pipeline)
        project.model(f"totals{number}", TOTALS.replace("parsed", f"parsed{number}"), SUMMING, pipeline)
    assert any("system.tables" in sql for sql in few)
    assert len(queries_of_a_plan()) == len(few)
