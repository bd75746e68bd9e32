"""Who is calling, as far as their key says."""

from contextvars import ContextVar
from dataclasses import dataclass

from fastapi import Request

from ...errors import Code, KernelfaceError
from ...service.keys import Permit
from .policy import Role

_MAY_ONLY = {
    Role.IDENTIFY: "This key may only identify and verify. Use the gallery's manage key, or the main key.",
    Role.CHECKINS: "This key may only read GET /checkins. Use the gallery's manage key, or the main key.",
    Role.METRICS: "This key may only read GET /metrics. Use a gallery's manage key, or the main key.",
    Role.MANAGE: "This key manages one gallery, and this route is about the whole server. Use the main key.",
}


@dataclass(frozen=True)
class Caller:
    role: Role
    gallery: str | None = None  # the only one that the key opens
    key_id: str = ""  # empty if no key was needed
    permit: Permit | None = None  # None if nothing can withdraw it while this process runs

    @staticmethod
    def of(request: Request) -> "Caller":
        return request.scope["caller"]

    @property
    def sees_everyone(self) -> bool:
        """Otherwise an answer may tell only of the person whom it names."""
        return self.role.includes(Role.MANAGE)

    def opens(self, gallery: str) -> bool:
        return self.gallery in (None, gallery)

    def require_role(self, role: Role) -> None:
        if not self.role.includes(role):
            raise KernelfaceError(Code.KEY_NOT_ALLOWED, _MAY_ONLY[self.role])

    def require_gallery(self, gallery: str) -> None:
        if not self.opens(gallery):
            raise KernelfaceError(
                Code.KEY_NOT_ALLOWED, f'This key opens only the gallery "{self.gallery}". Name that one, or none.'
            )


ANYONE = Caller(Role.ANYONE)
# Whose request this task is serving.
current_caller: ContextVar[Caller] = ContextVar("current_caller", default=ANYONE)
