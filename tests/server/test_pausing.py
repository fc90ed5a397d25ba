"""The source page pauses and resumes."""

from tests.server.test_applying import digest_of, ending_of


def test_the_source_page_pauses_and_resumes(project, ui):
    project.with_stream().build()
    for action in ("pause", "resume"):
        assert f"/sources/events/{action}" in ui.get("/panels/sources/events/health")
        assert f"/panels/plans/{action}?source=events" in ui.get(f"/sources/events/{action}")
        digest = digest_of(ui.get(f"/panels/plans/{action}", source="events"))
        ending_of(ui, ui.post(f"/actions/apply/{action}", digest=digest, source="events"))
        assert project.json("status")["sources"][0]["paused"] == (action == "pause")
