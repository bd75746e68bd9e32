"""Request and response bodies for invitations."""

from datetime import datetime

from pydantic import BaseModel, Field


class Invitation(BaseModel):
    url: str = Field(description="The member's page. The key is its fragment, which browsers never send to a server.")
    key: str = Field(description="Only its hash is stored, so it is never shown again.")
    expires_at: datetime
    qr_code: str = Field(description="The URL as a QR code, in SVG.")


class OwnInvitation(BaseModel):
    """What the invitation page shows."""

    name: str
    consent_text: str
    consent_version: str  # the page sends it back, and its consent is refused if the text has changed
    has_picture: bool
    attempts_left: int
