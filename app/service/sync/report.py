"""What a sync did, or would do."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple

from ..details import TIME_FIELDS
from ..people import changed_fields
from ..times import format_time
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
        return format_time(value, self.time_zone, end_of_day=name != "consented_at") if name in TIME_FIELDS else value
