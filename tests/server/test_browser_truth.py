"""What only a browser can show: a button that follows the fields, notices, ages, and narrow screens."""

import pytest
from playwright.sync_api import expect

from tests.server.test_browser import press
from tests.server.test_pages import every_path
from tests.sinks.outlets import declare, kafka_sink

PARSED = "pipelines/pl__main/parsed.sql"
TOO_WIDE = """() => [...document.querySelectorAll("body, .card:not(.scroll), #sidebar")]
    .filter((box) => box.scrollWidth > box.clientWidth + 1).map((box) => box.id || box.className || "body")"""


@pytest.mark.slow
def test_a_button_applies_only_the_plan_for_the_fields_on_screen(project, ui, browse):
    project.with_stream(adopted=True).write("pipelines/pl__main/pipeline.toml", "[protection]")
    page = browse(ui, "/plan")
    build, token = (
        page.get_by_role("button", name="Build", exact=True),
        page.get_by_label("to confirm pl__main"),
    )
    expect(build).to_be_enabled()
    page.get_by_label("Selection").fill("parsed ")
    expect(build).to_be_disabled()
    expect(page.locator("#edited")).to_be_visible()
    page.keyboard.press("Tab")
    expect(page.locator("#approval")).to_contain_text("--select parsed")
    expect(build).to_be_enabled()
    expect(page.locator("#replanned")).to_be_empty()

    # A save that leaves the plan as it is leaves the confirmation too.
    token.fill("pl__main")
    with page.expect_response("**/panels/plans/build*"):
        project.edit(PARSED, "MODEL", "-- A comment\nMODEL")
    expect(token).to_have_value("pl__main")
    project.edit(PARSED, '("events")', '("events") WHERE id < 4')
    expect(page.locator("#replanned")).to_contain_text("The plan changed")
    expect(token).to_have_value("")


@pytest.mark.slow
def test_clean_up_follows_its_fields_and_every_page_fits_a_phone(project, ui, browse):
    project.with_stream(virtual=True).kafka_source(retention={"duration": "30d"})
    project.write(
        "audits/a_rather_long_name_for_an_audit.sql",
        'AUDIT (every 5m, severity warning); SELECT * FROM __ref("parsed")',
    )
    declare(project, kafka_sink(project))
    for _ in range(2):
        run = project.json("build", "--auto-approve", "--select", "parsed")
        deployment = run["plan"]["deployment_id"]
        project.run("deployment", "promote", deployment, "--auto-approve")
    page = browse(ui, "/deployments/clean-up?retention_days=0&rollbacks=0")
    button = page.get_by_role("button", name="Clean up", exact=True)
    expect(button).to_be_enabled()
    page.locator("#limits [name=rollbacks]").fill("")
    expect(button).to_be_disabled()
    page.keyboard.press("Enter")
    expect(page.locator("#review")).to_contain_text("no deployment to drop")

    # An empty list fills by itself. A full one shows its age, and is refreshed on request.
    page.clock.install()
    page.goto(f"{ui.address}/sources/events?tab=messages")
    expect(page.locator("#messages")).to_contain_text("No messages have landed")
    project.send(2)
    project.assert_exact()
    page.clock.fast_forward(20_000)
    expect(page.locator("#messages summary")).to_have_count(2)
    project.send(1)
    project.assert_exact()
    page.clock.fast_forward(300_000)
    expect(page.locator("#messages .age")).to_contain_text("5 min ago")
    expect(page.locator("#messages summary")).to_have_count(2)
    press(page, "Refresh")
    expect(page.locator("#messages summary")).to_have_count(3)

    ui.post("/actions/check/audits")
    page.set_viewport_size({"width": 360, "height": 740})
    paths = [path for path in every_path() if not path.startswith(("/panels", "/revision"))]
    paths += [f"/runs/{run['run_id']}", f"/deployments/{deployment}", "/plan?select=parsed", "/sinks/feed"]
    for path in paths:
        page.goto(ui.address + path)
        expect(page.locator("[aria-busy]")).to_have_count(0)
        page.evaluate("for (const part of document.querySelectorAll('details')) part.open = true")
        assert (path, page.evaluate(TOO_WIDE)) == (path, [])
