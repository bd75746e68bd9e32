"""The filter of the audit trail."""

from typing import NamedTuple


class AuditFilter(NamedTuple):
    identity_id: str | None = None
    since: str | None = None  # in the form of `now()`
    until: str | None = None
    with_predecessors: bool = True  # include the events of deleted galleries that had the same name
