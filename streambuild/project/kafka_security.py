"""The settings of a Kafka source that secure its connections, and who reads each."""

import os
from pathlib import Path

from streambuild.errors import did_you_mean
from streambuild.project import values
from streambuild.project.schema import Invalid, listing
from streambuild.sql.quoting import Scalar

# ClickHouse takes these from its server configuration only, so they serve StreamBuild's own connections.
TLS_SETTINGS = (
    "kafka_ssl_ca_location",
    "kafka_ssl_ca_pem",
    "kafka_ssl_certificate_location",
    "kafka_ssl_certificate_pem",
    "kafka_ssl_key_location",
    "kafka_ssl_key_pem",
    "kafka_ssl_key_password",
    "kafka_ssl_endpoint_identification_algorithm",
)
# The server accepts any text here, and its consumer then never starts.
_CHOICES = {
    "kafka_security_protocol": ("plaintext", "ssl", "sasl_plaintext", "sasl_ssl"),
    "kafka_sasl_mechanism": (
        "PLAIN",
        "SCRAM-SHA-256",
        "SCRAM-SHA-512",
        "GSSAPI",
        "OAUTHBEARER",
        "AWS_MSK_IAM",
    ),
}


def check_name(key: str) -> None:
    if key.startswith("kafka_ssl_") and key not in TLS_SETTINGS:
        hint = did_you_mean(key, TLS_SETTINGS) or f"Use {listing(TLS_SETTINGS, 'or')}."
        raise Invalid("is not a known TLS setting", hint)


def checked_value(key: str, value: Scalar, root: Path) -> Scalar:
    if key in _CHOICES:
        # librdkafka takes a protocol in any letter case, but not a mechanism.
        values.one_of(*_CHOICES[key])(str(value).lower() if key == "kafka_security_protocol" else value)
    if is_tls_file(key):
        return os.path.join(root, os.path.expanduser(str(value)))
    return value


def is_tls_file(key: str) -> bool:
    return key in TLS_SETTINGS and key.endswith("_location")


def is_security_setting(name: str) -> bool:
    return name.startswith(("kafka_security_protocol", "kafka_sasl_", "kafka_ssl_"))
