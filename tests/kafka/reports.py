"""Asks about the source `events` until the broker answers, which on a busy machine may take a few tries."""

from tests.harness.waiting import wait_until


def source_status(project):
    def answered():
        source = project.json("status", code=None)["sources"][0]
        return "No answer" not in str(source["problems"]) and source

    return wait_until(answered)


def findings(project):
    report = wait_until(lambda: (found := project.json("doctor", code=None))["complete"] and found)
    return {(each["kind"], each["severity"]): each["message"] for each in report["findings"]}


def stop_consumer(project):
    project.execute("SYSTEM STOP kafka__events")
    in_use = "SELECT is_currently_used FROM system.kafka_consumers WHERE database = currentDatabase()"
    wait_until(lambda: not project.value(in_use))
