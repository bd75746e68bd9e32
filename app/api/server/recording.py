"""How any route checks someone in."""

from collections.abc import Sequence

from fastapi import Request

from ...service.checkins import recording
from ...service.checkins.recording import Outcome, Report
from ...service.state.snapshot import Snapshot
from .backend import Backend


async def check_in(request: Request, snapshot: Snapshot, reports: Sequence[Report]) -> list[Outcome]:
    """Record the reports. Only those that need a write wait for the log's thread."""
    if not reports:
        return []
    backend = Backend.of(request)
    outcomes = await backend.read(recording.check_in_without_writing, snapshot, reports)
    if outcomes is None:
        with request.app.state.admission.stepping_aside():
            outcomes = await backend.record(recording.check_in, snapshot, reports)
    for outcome in outcomes:
        backend.metrics.count_checkin(snapshot.gallery.name, outcome.status)
    return outcomes
