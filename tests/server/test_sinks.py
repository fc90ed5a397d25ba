"""Sinks in the UI."""

from tests.sinks.outlets import declare, kafka_sink


def test_a_sink_is_in_the_lineage_the_plan_and_the_concerns(built, serve):
    declare(built, kafka_sink(built))
    ui = serve(built.root)
    assert 'data-from="parsed" data-to="feed"' in ui.get("/lineage", focus="parsed")
    assert "not built" in ui.get("/panels/sinks") and "sink backfill feed" in ui.get("/sinks/feed")
    assert "Delivery at least once" in ui.get("/panels/plans/build", changed=1)
    ui.get("/sinks/fed", 404)
    built.build("--changed")
    built.execute("SYSTEM STOP VIEW _streambuild_sender__feed")
    built.send(37)
    panel = ui.get("/panels/sinks/feed")
    assert "<dt>Backlog</dt><dd>37</dd>" in panel and "Its sender is stopped." in panel
    assert 'href="/sinks/feed"' in ui.get("/panels/overview")
