"""How to reach Kafka. Light enough for `--help` to import."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from stream_linreg.errors import StreamLinregError

SASL_PASSWORD_VARIABLE = "STREAM_LINREG_SASL_PASSWORD"
KEY_PASSWORD_VARIABLE = "STREAM_LINREG_SSL_KEY_PASSWORD"

SecurityProtocol = Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]

_ADDRESS = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+)(:(?P<port>[0-9]{1,5}))?")


@dataclass(frozen=True, kw_only=True)
class KafkaSettings:
    """Holds no secret, so it may be printed, logged and passed to a child process.

    Parameters
    ----------
    kafka
        Brokers as HOST:PORT, separated by commas. A learner without them reads the local log.
    security_protocol
        By default SASL_SSL if there is a user, SSL if there is a certificate, else PLAINTEXT.
    sasl_mechanism
        How the user logs in.
    sasl_user
        The user, whose password is in the variable STREAM_LINREG_SASL_PASSWORD or in a file.
    sasl_password_file
        A file that holds the user's password.
    ssl_ca_file
        The authorities to trust, as PEM. By default, those of the system.
    ssl_cert_file
        This client's certificate, as PEM.
    ssl_key_file
        The certificate's key. Its password, if any, is in STREAM_LINREG_SSL_KEY_PASSWORD.
    session_timeout
        Seconds of silence after which a worker's partitions go to the others.
    """

    kafka: str | None = None
    security_protocol: SecurityProtocol | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    sasl_user: str | None = None
    sasl_password_file: Path | None = None
    ssl_ca_file: Path | None = None
    ssl_cert_file: Path | None = None
    ssl_key_file: Path | None = None
    # The least that a broker allows by default.
    session_timeout: float = 6.0

    def __post_init__(self) -> None:
        for address in self.addresses:
            match = _ADDRESS.fullmatch(address)
            if match is None or int(match["port"] or 0) > 65535:
                # Not echoed: a URL may hold a password.
                raise StreamLinregError("--kafka must be HOST:PORT, or several with commas between")
        if self.uses_sasl != (self.sasl_user is not None):
            raise StreamLinregError(
                "--sasl-user and --security-protocol SASL_SSL or SASL_PLAINTEXT need each other"
            )
        if self._has_certificate and not self.uses_tls:
            raise StreamLinregError(
                f"--security-protocol {self.protocol} uses no certificate; choose SSL or SASL_SSL"
            )
        if self.ssl_key_file and not self.ssl_cert_file:
            raise StreamLinregError("--ssl-key-file needs its certificate; add --ssl-cert-file")
        if not 0 < self.session_timeout <= 3600:
            raise StreamLinregError("--session-timeout must be above 0 and at most 3600 seconds")

    @property
    def addresses(self) -> list[str]:
        return [address.strip() for address in self.kafka.split(",")] if self.kafka else []

    @property
    def protocol(self) -> SecurityProtocol:
        if self.security_protocol is not None:
            return self.security_protocol
        if self.sasl_user is not None:
            return "SASL_SSL"
        return "SSL" if self._has_certificate else "PLAINTEXT"

    @property
    def uses_tls(self) -> bool:
        return self.protocol.endswith("SSL")

    @property
    def uses_sasl(self) -> bool:
        return self.protocol.startswith("SASL")

    @property
    def _has_certificate(self) -> bool:
        return bool(self.ssl_ca_file or self.ssl_cert_file)

    def read_sasl_password(self) -> str:
        if self.sasl_password_file is None:
            password = os.environ.get(SASL_PASSWORD_VARIABLE, "")
        else:
            try:
                password = self.sasl_password_file.read_text("utf-8-sig").rstrip("\r\n")
            except (OSError, UnicodeError):
                # Not echoed: the password itself may have been given in place of a path.
                raise StreamLinregError(
                    "--sasl-password-file cannot be read; name a text file that holds the password"
                ) from None
        if not password:
            raise StreamLinregError(
                f"user {self.sasl_user!r} has no password; "
                f"set {SASL_PASSWORD_VARIABLE} or --sasl-password-file"
            )
        return password
