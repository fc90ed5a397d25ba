"""Two people for `serve`."""

import base64

from click.testing import CliRunner

from streambuild.cli.main import program

PASSWORDS = {"ada": "pass: wörd", "zoë <b>": "other"}
OPERATOR, VIEWER = PASSWORDS


def set_password(file, name, typed):
    return CliRunner().invoke(program, ["password", str(file), name], input=typed, catch_exceptions=False)


def login(name, password=None):
    pair = f"{name}:{PASSWORDS[name] if password is None else password}"
    return {"authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
