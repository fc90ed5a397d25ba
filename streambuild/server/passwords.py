"""A password file: a line `NAME:HASH` for each person, as `htpasswd -B` writes it too."""

import hmac
import os
import re
import secrets
import tempfile
from pathlib import Path

import bcrypt

from streambuild.errors import Diagnostic, ProjectError, StreamBuildError

ROUNDS = 12
# bcrypt's own limit.
_LONGEST_PASSWORD = 72
_HASH = re.compile(r"\$2[aby]\$(0[4-9]|1[0-7])\$[./A-Za-z0-9]{21}[.Oeu][./A-Za-z0-9]{31}")


class PasswordFile:
    """It is read for each request, so adding or removing a person needs no restart."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # A page sends its password with every request, and bcrypt is slow on purpose.
        self._key = secrets.token_bytes(32)
        self._accepted: set[bytes] = set()

    def read(self) -> dict[str, str]:
        """Each name with its hash. An error quotes no line, since that may be a plain password."""
        hashes: dict[str, str] = {}
        for number, line in enumerate(self._lines(), 1):
            name, _, hashed = (part.strip() for part in line.partition(":"))
            if not line.strip() or name.startswith("#"):
                continue
            if name in hashes or not (name and _HASH.fullmatch(hashed)):
                message = f"`{name}` is listed twice." if name in hashes else "This is not NAME:BCRYPT_HASH."
                hint = "Remove the line. `streambuild password FILE NAME` and `htpasswd -B` write valid ones."
                raise ProjectError([Diagnostic(message, str(self.path), number, hint=hint)])
            hashes[name] = hashed
        return hashes

    def remembers(self, name: str, password: bytes) -> bool:
        """Quick. True if `accepts` has accepted this password, and the file still has its hash."""
        return self._proof(self.read().get(name, ""), password) in self._accepted

    def accepts(self, name: str, password: bytes) -> bool:
        hashes = self.read()
        # An unknown name takes as long as a wrong password.
        hashed = hashes.get(name) or next(iter(hashes.values()), None)
        matches = hashed and len(password) <= _LONGEST_PASSWORD and bcrypt.checkpw(password, hashed.encode())
        if not (matches and name in hashes):
            return False
        self._accepted.add(self._proof(hashes[name], password))
        return True

    def set(self, name: str, password: str) -> None:
        """Adds the person, or replaces their password. The other lines stay as they are."""
        if not re.fullmatch(r"[^\s:#][^:]*(?<!\s)", name) or not name.isprintable():
            raise StreamBuildError(f"`{name}` cannot be a name here.", "Leave out `:`, and `#` at the start.")
        if not 0 < len(password.encode()) <= _LONGEST_PASSWORD:
            raise StreamBuildError(f"A password must have from 1 to {_LONGEST_PASSWORD} bytes.")
        path, lines = self.path.resolve(), []
        if path.exists():
            self.read()
            lines = [line for line in self._lines() if line.partition(":")[0].strip() != name]
        lines.append(f"{name}:{bcrypt.hashpw(password.encode(), bcrypt.gensalt(ROUNDS)).decode()}")
        try:
            # A running server never sees half a file. A new one is readable by its owner alone.
            with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as file:
                file.write("\n".join(lines) + "\n")
            if path.exists():
                os.chmod(file.name, path.stat().st_mode)
            os.replace(file.name, path)
        except OSError as error:
            raise StreamBuildError(f"Cannot write {self.path}: {error.strerror}.") from None

    def _lines(self) -> list[str]:
        try:
            return self.path.read_text("utf-8-sig").splitlines()
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "It is not UTF-8 text"
            hint = f"`streambuild password {self.path} NAME` creates one."
            raise StreamBuildError(f"Cannot read the password file {self.path}: {cause}.", hint) from None

    def _proof(self, hashed: str, password: bytes) -> bytes:
        return hmac.digest(self._key, hashed.encode() + b":" + password, "sha256")
