"""Has Maven fetch the Apache Kafka that pom.xml pins."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

POM = Path(__file__).with_name("pom.xml")


class NotInstalled(Exception):
    pass


def classpath():
    """The jars stay in Maven's own repository, and their list in the ignored folder `target`."""
    _require("java")
    listing = POM.parent / "target" / f"classpath-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    if not (listing.exists() and all(map(os.path.exists, listing.read_text().split(os.pathsep)))):
        _require("mvn")
        goal = ["dependency:build-classpath", f"-Dmdep.outputFile={listing}"]
        subprocess.run(["mvn", "--batch-mode", "--quiet", "--file", POM, *goal], check=True)
    return listing.read_text()


def _require(program):
    if not shutil.which(program):
        raise NotInstalled(
            f"Apache Kafka needs Java 17 or later and Maven, and `{program}` is not installed. "
            "On Debian: apt-get install default-jre-headless maven"
        )
