"""TLS and SASL on a real broker, and the one line that each way of failing to connect gives."""

import logging
import socket

import pytest
from cyclopts import App

from services.kafka.broker import USER
from stream_linreg.cli.kafka_flags import KafkaFlags
from stream_linreg.errors import StreamLinregError
from stream_linreg.transport.kafka_sink import KafkaSink
from stream_linreg.transport.kafka_source import KafkaSource
from stream_linreg.transport.settings import SASL_PASSWORD_VARIABLE, KafkaSettings
from tests.transport.reading import next_values, start


def secure(broker, protocol, **changes):
    settings = {"kafka": broker.addresses[protocol], "security_protocol": protocol}
    if protocol.endswith("SSL"):
        settings["ssl_ca_file"] = broker.certificate
    if protocol == "SSL":
        settings |= {"ssl_cert_file": broker.certificate, "ssl_key_file": broker.key}
    else:
        settings |= {"sasl_user": USER, "sasl_password_file": broker.password_file}
    return KafkaSettings(**settings | changes)


def refusal(opening, *arguments):
    with pytest.raises(StreamLinregError) as raised:
        opening(*arguments)
    assert "\n" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize(
    ("protocol", "mechanism"),
    [
        ("SSL", "PLAIN"),
        ("SASL_SSL", "PLAIN"),
        ("SASL_SSL", "SCRAM-SHA-512"),
        ("SASL_PLAINTEXT", "SCRAM-SHA-256"),
    ],
)
def test_rows_pass_and_the_password_does_not_show(
    secure_broker, closing, caplog, protocol, mechanism
):
    topic = secure_broker.create_topic()
    caplog.set_level(logging.DEBUG)
    settings = secure(secure_broker, protocol, sasl_mechanism=mechanism)
    sent = [b"%d" % n * 1000 for n in range(1000)]
    closing(KafkaSink(settings, topic)).send(sent)
    assert next_values(start(closing(KafkaSource(settings, [topic], topic))), len(sent)) == sent
    assert secure_broker.password not in caplog.text + repr(settings)


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256"])
def test_a_wrong_password_is_named_but_not_shown(secure_broker, monkeypatch, mechanism):
    monkeypatch.setenv(SASL_PASSWORD_VARIABLE, "not-the-password")
    settings = secure(secure_broker, "SASL_SSL", sasl_mechanism=mechanism, sasl_password_file=None)
    message = refusal(KafkaSink, settings, "rows")
    assert f"refused the login of {USER!r}" in message
    assert "not-the-password" not in message


def test_certificate_faults_are_told_apart(secure_broker):
    untrusting = secure(secure_broker, "SASL_SSL", ssl_ca_file=None)
    assert "is not trusted" in refusal(KafkaSink, untrusting, "rows")
    other_name = secure_broker.addresses["SSL"].replace("127.0.0.1", "localhost")
    misnamed = secure(secure_broker, "SSL", kafka=other_name)
    assert "mismatch" in refusal(KafkaSink, misnamed, "rows")
    anonymous = secure(secure_broker, "SSL", ssl_cert_file=None, ssl_key_file=None)
    assert "wants a client certificate" in refusal(KafkaSink, anonymous, "rows")
    not_pem = secure(secure_broker, "SSL", ssl_ca_file=secure_broker.log)
    assert "cannot load --ssl-ca-file" in refusal(KafkaSink, not_pem, "rows")


def test_a_login_on_a_plain_port_is_named(secure_broker):
    settings = secure(secure_broker, "SASL_PLAINTEXT", kafka=secure_broker.address)
    assert "takes no login" in refusal(KafkaSink, settings, "rows")


def test_an_unreachable_broker_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        message = refusal(KafkaSource, KafkaSettings(kafka=address), ["rows"], "group")
    assert f"cannot reach Kafka at {address}" in message


def test_a_wrong_topic_is_named_and_not_created(broker, settings):
    assert "'mistyped' does not exist" in refusal(KafkaSource, settings, ["mistyped"], "group")
    assert "cannot name a topic" in refusal(KafkaSink, settings, "two words")
    assert "add --topic" in refusal(KafkaSource, settings, [], "group")
    with broker.admin() as admin:
        assert "mistyped" not in admin.list_topics()


def test_a_session_timeout_that_the_broker_forbids_is_named(broker, open_source):
    source = open_source(broker, broker.create_topic(), session_timeout=0.1)
    assert "--session-timeout" in refusal(start, source)


def test_the_protocol_follows_from_the_other_settings_and_is_safe():
    assert KafkaSettings(kafka="a:1, [::1]:2").protocol == "PLAINTEXT"
    assert KafkaSettings(ssl_ca_file="ca.pem").protocol == "SSL"
    assert KafkaSettings(sasl_user="me").protocol == "SASL_SSL"


@pytest.mark.parametrize(
    "settings",
    [
        {"kafka": "me:secret@host:9092"},
        {"kafka": "host:99999"},
        {"security_protocol": "SASL_SSL"},
        {"security_protocol": "SSL", "sasl_user": "me"},
        {"security_protocol": "PLAINTEXT", "ssl_ca_file": "ca.pem"},
        {"ssl_key_file": "key.pem"},
        {"session_timeout": float("nan")},
    ],
)
def test_settings_that_cannot_work_are_refused(settings):
    assert "secret" not in refusal(lambda: KafkaSettings(**settings))


def test_a_password_file_may_end_in_a_newline(tmp_path):
    (file := tmp_path / "password").write_bytes(b"two words \r\n")
    assert (
        KafkaSettings(sasl_user="me", sasl_password_file=file).read_sasl_password() == "two words "
    )


def test_flags_fill_the_settings_and_may_be_absent():
    app = App(result_action="return_value")

    @app.default
    def command(*, kafka: KafkaFlags = KafkaFlags()):  # noqa: B008
        return kafka

    assert app([]).kafka is None
    assert app(["--kafka", "a:1", "--sasl-user", "me"]) == KafkaFlags(kafka="a:1", sasl_user="me")
