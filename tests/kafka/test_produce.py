import pytest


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
