import pytest

from tests.harness.apache_kafka.node import running_kafka
from tests.harness.project import Project
from tests.kafka.reports import source_status


def produce(project, text, code):
    project.write("events.jsonl", text)
    return project.run("produce", "events", project.root / "events.jsonl", "--auto-approve", code=code).output


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"a":1,}', "not JSON"),
        ("{a:1}", "property name enclosed in double quotes"),
        ('{"x":NaN}', "NaN is not a JSON value"),
        ('{"x":[-Infinity]}', "-Infinity is not a JSON value"),
        ('{"a":1}{"a":2}', "Extra data"),
    ],
)
def test_a_line_that_is_not_json_is_refused(project, line, cause):
    output = produce(project.with_stream(), f'{{"x": "NaN"}}\n{line}\n', code=1)
    assert "events.jsonl:2" in output and cause in output and "Nothing was sent" in output


@pytest.mark.only_on_kafka
def test_a_message_that_is_too_large_is_not_blamed_on_the_network(project):
    output = produce(project.with_stream(), f'{{"text": "{"x" * 2_000_000}"}}', code=1)
    assert "refused 1 of 1 messages: Message size too large" in output


@pytest.mark.only_on_kafka
def test_only_produce_has_a_willing_broker_create_the_topic(servers, tmp_path):
    with running_kafka(creates_topics=True) as kafka, Project(tmp_path / "p", servers.on(kafka)) as project:
        project.with_stream()
        kafka.delete_topic(project.topic)
        project.build()
        assert f"has no topic {project.topic} yet" in str(source_status(project))
        assert project.topic not in kafka.admin.list_topics(timeout=30).topics
        assert "Sent 1 message" in produce(project, '{"id": 0, "key": 0, "amount": 0}', code=0)
        project.sent = 1
        project.assert_exact()
