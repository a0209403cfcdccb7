"""Translates the driver's errors, once, into ones that name the cause and the fix."""

import re

import psycopg

from carbon_ingest.errors import CarbonError, OriginError, TransientError
from carbon_ingest.model.connection import Credential
from carbon_ingest.model.names import quote
from carbon_ingest.model.relation import Column
from carbon_ingest.origins.errors import (
    InterruptedByDdl,
    LockNotAvailable,
    TypeTooNarrow,
    Unreachable,
    row_security_refusal,
)
from carbon_ingest.origins.postgres.options import options_in

REPLACED = "carbon.table_was_replaced"
"""A setting that does not exist. A statement asks for it in order to fail with an error that we can recognise."""


class TimedOut(OriginError):
    """A statement ran into `statement_timeout`. One that reads fewer pages may not."""


class ValueTooWide(TypeTooNarrow):
    """A provisional type cannot hold a value. The read starts again with more digits, or as text."""

    def __init__(self, column: Column, *, needs_text: bool) -> None:
        self.column, self.column_name, self.needs_text = column, column.name, needs_text


class Unconvertible(OriginError, TypeTooNarrow):
    """The origin cannot send a value as UTF-8. `character` is in hex, in the origin's encoding."""

    def __init__(self, said: str) -> None:
        self.character = "".join(re.findall(r"0x([0-9a-f]{2})", said))
        super().__init__(
            f"The origin holds text that cannot be converted to UTF-8: {said}.",
            "Repair the value. A copy of the table names its column and row, and can apply on_unrepresentable.",
        )


# libpq gives no SQLSTATE for a failed connect, so its message is all there is.
_CONNECT: tuple[tuple[str, type[CarbonError], str, str], ...] = (
    (
        r"(password|SASL) authentication failed",
        OriginError,
        "{at} rejected the password of {user}.",
        "Set the right one with `carbon credential set {credential} --user {user}`.",
    ),
    (
        r"requested a cleartext password",
        OriginError,
        "{at} asks for the password in clear, and we have not verified who it is. The password was not sent.",
        "Set sslmode 'verify-full', or have it use scram-sha-256. On a network that you trust, set allow_cleartext 'true'.",
    ),
    (
        r"authentication method requirement",
        OriginError,
        "{at} would let {user} in without checking the password.",
        "Make its pg_hba.conf ask for one, or as an administrator set the option allow_trust 'true'.",
    ),
    (
        r"does not support SSL",
        OriginError,
        "{at} does not offer TLS, which sslmode '{sslmode}' demands.",
        "Turn on ssl at the origin, or set sslmode 'prefer'.",
    ),
    (
        r"certificate",
        OriginError,
        "The TLS certificate of {at} could not be verified: {cause}.",
        "Point sslrootcert at the authority's file, and use the host name that the certificate has.",
    ),
    (
        r"database .* does not exist|no such database",
        OriginError,
        "{at} has no database {database}.",
        "Correct the name of the database.",
    ),
    (
        r"pg_hba|permission denied|not permitted",
        OriginError,
        "{at} does not admit {user}: {cause}.",
        "Allow this login and host in the origin's pg_hba.conf and grants.",
    ),
    (
        r"too many|no more connections|connection slots",
        Unreachable,
        "{at} has no connection to spare: {cause}.",
        "Lower the connection's max_readers, or try again.",
    ),
    (r"", Unreachable, "Cannot reach {at}: {cause}.", "Check the host and port, and that the server is running."),
)


def connect_error(error: psycopg.Error, credential: Credential) -> CarbonError:
    options, text = options_in(credential), str(error)
    facts = options.model_dump() | {
        "at": f"{options.host}:{options.port} (connection {quote(credential.connection)})",
        "user": credential.user,
        "cause": re.sub(r"^.*(failed|FATAL): +", "", text.splitlines()[0]).rstrip("."),
    }
    if "does not support SSL" in text and options.sslmode in ("allow", "prefer"):
        return OriginError(
            f"{facts['at']} had TLS before, and does not offer it now. Nothing was sent.",
            "Turn on ssl at the origin. "
            f"To go on in clear: ALTER CONNECTION {quote(credential.connection)} OPTIONS (sslmode 'disable')",
        )
    kind, message, hint = next(row[1:] for row in _CONNECT if re.search(row[0], text))
    return kind(message.format(**facts), hint.format(**facts))


def query_error(error: psycopg.Error) -> CarbonError:
    state = error.sqlstate or ""
    said = (error.diag.message_primary or str(error).strip().partition("\n")[0]).rstrip(".")
    if state == "57014" and "user request" not in said:
        return TimedOut(
            "The origin's statement_timeout ended a read that cannot be split further.",
            "Raise statement_timeout for this login. If it is a view, copy the tables under it.",
        )
    if REPLACED in said:
        return InterruptedByDdl("DDL at the origin gave the table's name to another table as it was being read.")
    if state == "55P03":
        return LockNotAvailable()
    if not state or state[:2] in ("08", "40", "53", "57") or state in ("25P03", "25P04", "72000"):
        cause = f"The origin broke off: {said}." if state else f"The connection to the origin was lost: {said}."
        on_standby = "On a standby, hot_standby_feedback or a longer max_standby_streaming_delay prevents this."
        return TransientError(cause, on_standby if "recovery" in said else "Finished ranges are kept: run it again.")
    if state == "42501" and "row-level security" in said:
        return row_security_refusal(said)
    if state == "42501":
        privilege = "EXECUTE" if "for function" in said else "USAGE" if "for schema" in said else "SELECT"
        return OriginError(f"The origin refused the login: {said}.", f"Grant it {privilege} at the origin.")
    if "unlogged relations during recovery" in said:
        return OriginError(
            f"The origin rejected the query: {said}.",
            "A standby has no rows of an unlogged table or partition. Connect to the primary, or SET LOGGED there.",
        )
    if state in ("22021", "22P05"):
        return Unconvertible(said)
    if state[:2] in ("42", "0A", "55", "25") or state == "22012":
        return OriginError(f"The origin rejected the query: {said}.", error.diag.message_hint or "")
    # Data errors and those that functions raise can quote a row's values.
    kind = re.sub("(?<=.)(?=[A-Z])", " ", type(error).__name__).lower()
    return OriginError(f"The origin failed while reading rows: {kind} (SQLSTATE {state}).", detail=f"It said: {said}.")
