"""Say where a gallery's check-ins are posted. Only the main key may, since the server calls that address."""

from typing import Self

from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict, Field

from ...errors import Code
from ...service.checkins import webhook
from ...storage.webhooks import WebhookRow
from ..auth.guard import Guarded
from ..auth.policy import Policy, Role
from ..params.options import GalleryName, IfGalleryVersion
from ..problems import documented
from ..server.backend import Backend

router = APIRouter(tags=["checkins"], route_class=Guarded)

_PATH = "/galleries/{name}/webhook"
_NO_GALLERY = (Code.GALLERY_NOT_FOUND, Code.NOT_FOUND)


class WebhookUpdate(BaseModel):
    model_config = ConfigDict(extra="forbid")

    url: str = Field(max_length=2_000, examples=["https://crm.example/checkins"])
    secret: str | None = Field(
        None,
        max_length=200,
        description="`whsec_` and 24 to 64 bytes in base64. Left out, the webhook keeps its own, or gets a new one.",
    )
    removals: bool | None = Field(
        None, description="Whether to post `checkin.removed` too. Left out, it stays as it is, and is off at first."
    )


class Webhook(BaseModel):
    url: str
    secret: str = Field(description="With it, any Standard Webhooks library checks a message's signature.")
    removals: bool

    @classmethod
    def of(cls, row: WebhookRow) -> Self:
        return cls(url=row.url, secret=row.secret, removals=row.delivered_removal_id is not None)


@router.put(_PATH, responses=documented(*_NO_GALLERY, Code.STALE_REVISION))
@Policy(Role.MAIN)
async def set_webhook(
    request: Request, name: GalleryName, body: WebhookUpdate, if_version: IfGalleryVersion = None
) -> Webhook:
    """Post each check-in from now on. Setting it again keeps what is undelivered, and tries that at once."""
    row = await Backend.of(request).write(webhook.set_webhook, name, body.url, body.secret, body.removals, if_version)
    return Webhook.of(row)


@router.get(_PATH, responses=documented(*_NO_GALLERY, Code.WEBHOOK_NOT_FOUND))
@Policy(Role.MAIN)
async def get_webhook(request: Request, name: GalleryName) -> Webhook:
    """Its address and secret. GET /galleries/{name} says how its deliveries stand."""
    return Webhook.of(await Backend.of(request).read(webhook.get_webhook, name))


@router.delete(_PATH, status_code=204, responses=documented(*_NO_GALLERY, Code.STALE_REVISION))
@Policy(Role.MAIN)
async def delete_webhook(request: Request, name: GalleryName, if_version: IfGalleryVersion = None) -> None:
    """Stop posting. What was undelivered stays in the log."""
    await Backend.of(request).write(webhook.delete_webhook, name, if_version)
