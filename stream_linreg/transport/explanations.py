"""Kafka's errors, as one line with the way out."""

from kafka import errors

from stream_linreg.errors import StreamLinregError
from stream_linreg.transport.settings import SASL_PASSWORD_VARIABLE, KafkaSettings

PASSING_ERRORS = (errors.RetriableError, errors.UnknownBrokerIdError, TimeoutError)
"""What a restart or a change of leader causes."""


class KafkaUnreachableError(StreamLinregError):
    """Kafka did not answer in time. It may do so later."""


def raise_for(code: int, detail: str | None = None) -> None:
    """Raise the error that a code in a response stands for, if any."""
    if code:
        raise errors.for_code(code)(detail or "")


def unreachable(settings: KafkaSettings, cause: BaseException | None) -> KafkaUnreachableError:
    return KafkaUnreachableError(
        f"cannot reach Kafka at {settings.kafka} ({describe(cause)}); check that it is running, "
        f"that its advertised address is reachable, and that this port speaks "
        f"{settings.protocol} (see --security-protocol and --sasl-user)"
    )


def refusal(settings: KafkaSettings, error: BaseException, action: str) -> StreamLinregError:
    problem = denied_entry(settings, error)
    if problem is None:
        if isinstance(error, errors.AuthorizationError):
            way_out = "grant this client the right in Kafka's ACLs"
        elif isinstance(error, errors.InvalidSessionTimeoutError):
            way_out = "choose a --session-timeout that the broker allows"
        else:
            way_out = "check the broker's and the topic's settings"
        problem = StreamLinregError(f"Kafka refused to {action} ({describe(error)}); {way_out}")
    return problem


def denied_entry(settings: KafkaSettings, error: BaseException | None) -> StreamLinregError | None:
    """The error to show if a connection failed in a way that trying again cannot mend."""
    broker, cause = f"Kafka at {settings.kafka}", describe(error)
    if isinstance(error, errors.SaslAuthenticationFailedError):
        text = (
            f"{broker} refused the login of {settings.sasl_user!r} by {settings.sasl_mechanism}; "
            f"check --sasl-user, and {SASL_PASSWORD_VARIABLE} or --sasl-password-file"
        )
    elif isinstance(error, errors.UnsupportedSaslMechanismError):
        text = f"{broker} does not offer {settings.sasl_mechanism}; choose another --sasl-mechanism"
    elif isinstance(error, errors.IllegalSaslStateError):
        text = f"{broker} takes no login on this port; leave out --sasl-user"
    elif "CERTIFICATE_VERIFY_FAILED" in cause:
        text = (
            f"the certificate of {broker} is not trusted ({cause}); "
            "name its authority with --ssl-ca-file, and use a host name that it lists"
        )
    elif "ALERT" in cause and ("CERTIFICATE" in cause or "UNKNOWN_CA" in cause):
        text = (
            f"{broker} wants a client certificate that it trusts ({cause}); "
            "give one with --ssl-cert-file and --ssl-key-file"
        )
    else:
        return None
    return StreamLinregError(text)


def describe(error: BaseException | None) -> str:
    if error is None or isinstance(error, TimeoutError):
        return "no answer"
    detail = " ".join(str(error.args[0]).split()) if error.args else ""
    if isinstance(error, errors.BrokerResponseError):
        return f"{error.message}: {detail}" if detail else str(error.message)
    return detail or type(error).__name__
