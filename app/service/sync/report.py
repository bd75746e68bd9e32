"""What a sync did, or would do."""

import json
from dataclasses import dataclass, field
from datetime import datetime, time
from typing import NamedTuple
from zoneinfo import ZoneInfo

from ..details import TIME_FIELDS
from ..people import changed_fields
from .differences import Differences, Member
from .sheet import Sheet


class PhotoProblem(NamedTuple):
    member: Member
    photo: str
    code: str
    detail: str


class FieldChange(NamedTuple):
    field: str
    old: str | None
    new: str | None


@dataclass
class SyncOutcome:
    sheet: Sheet
    time_zone: str
    differences: Differences
    photo_problems: list[PhotoProblem]
    # By identity id: the file that became their picture, and whether it took the place of an earlier one.
    new_photos: dict[str, tuple[str, bool]] = field(default_factory=dict)

    def changes_of(self, member: Member) -> list[FieldChange]:
        """Of someone who was there before."""
        old, new = member.old or member.new, member.new
        changes = [
            FieldChange(name, self._shown(name, getattr(old, name)), self._shown(name, getattr(new, name)))
            for name in changed_fields(old, new)
            if name != "sheet_photo"
        ]
        if new.id in self.new_photos:
            path, replaces = self.new_photos[new.id]
            changes.append(FieldChange("photo", "the earlier one" if replaces else None, path))
        return changes

    def _shown(self, name: str, value: object) -> str | None:
        """A time as a sheet would give it."""
        if not isinstance(value, str):
            return json.dumps(value, ensure_ascii=False) if value else None
        if name not in TIME_FIELDS or value.startswith(("0001", "9999")):  # which may have no local time
            return value
        local = datetime.fromisoformat(value).astimezone(ZoneInfo(self.time_zone))
        is_bare_day = local.time() == (time.min if name == "consented_at" else time(23, 59, 59))
        return local.date().isoformat() if is_bare_day else local.isoformat()
