"""Hides the credentials that an author has written into SQL."""

import re
from itertools import pairwise

from streambuild.sql.lexer import SqlSyntaxError, flatten, nest, tokenize

# These take a login among their arguments, in many different places.
_TAKES_A_LOGIN = re.compile(
    r"(?i)(s3|gcs|oss|cosn|url|azureBlobStorage|hdfs|iceberg|deltaLake|hudi|paimon)(S3|Azure|HDFS)?(Cluster)?"
    r"|mysql|postgresql|mongodb|redis|jdbc|odbc|remote(Secure)?|ytsaurus|arrowFlight|disk"
    r"|(aes_|try)?(en|de)crypt(_mysql)?|HMAC"
)
_LOGIN_IN_AN_ADDRESS = re.compile(r"(?<=://)[^\s/@'\"]+(?=@)")


def without_credentials(text: str) -> str:
    """Hides every string that such a function gets."""
    try:
        tokens = flatten(nest(tokenize(text)))
    except SqlSyntaxError:
        tokens = []
    calls = (after for name, after in pairwise(tokens) if _TAKES_A_LOGIN.fullmatch(name.text))
    spans = {(it.start, it.end) for call in calls for it in flatten(call.inner) if it.kind == "string"}
    for start, end in sorted(spans, reverse=True):
        text = f"{text[:start]}'[HIDDEN]'{text[end:]}"
    return _LOGIN_IN_AN_ADDRESS.sub("[HIDDEN]", text)
