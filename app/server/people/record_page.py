"""The readable page in a person's export. It is one HTML file with its pictures inside, so staff can hand it over."""

import json
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from ...store.rows import IdentityRow, ImageRow
from ...store.tables import now
from ...times import format_time, local_time
from ..checkins.log import CheckinRow

_STYLE = """
body { font: 1rem/1.5 system-ui, sans-serif; max-width: 46rem; margin: 2rem auto; padding: 0 1rem; }
table { border-collapse: collapse; width: 100%; }
th, td { text-align: start; vertical-align: top; padding: 0.3rem 1rem 0.3rem 0; border-bottom: 1px solid #ddd; }
td, blockquote { white-space: pre-wrap; overflow-wrap: anywhere; }
blockquote { margin: 0; padding-inline-start: 1rem; border-inline-start: 3px solid #ccc; }
figure { display: inline-block; vertical-align: top; width: 11rem; margin: 0 1rem 1rem 0; font-size: 0.85rem; }
img { display: block; max-width: 100%; height: 11rem; object-fit: contain; }
"""


def record_page(
    person: IdentityRow,
    images: Sequence[ImageRow],
    visits: Iterable[CheckinRow],
    misses: Iterable[Mapping[str, Any]],
    time_zone: str,
) -> str:
    """Describe a person's details, consent, pictures, visits and misses, with times in the gallery's zone."""

    def time(stored: str | None) -> str:
        return f"{local_time(stored, time_zone):%Y-%m-%d %H:%M}" if stored else ""

    def date(stored: str | None, *, end_of_day: bool = True) -> str | None:
        return stored and format_time(stored, time_zone, end_of_day=end_of_day)[:16].replace("T", " ")

    def figure(image: ImageRow) -> str:
        source = "Sent by invitation" if image.by_invitation else "Added by staff"
        pictures = [_picture(image.region, "jpeg") if image.region else _picture(image.crop, "png")]
        pictures += [_picture(image.ear, "png")] if image.ear else []
        return f"<figure>{''.join(pictures)}<figcaption>{source}<br>{time(image.created_at)}</figcaption></figure>"

    details = [
        ("Name", person.name),
        ("Member number", person.external_id or "None"),
        ("Record created", time(person.created_at)),
        ("Consent given", date(person.consented_at, end_of_day=False) or "Not recorded"),
        ("Member until", date(person.valid_until) or "No end"),
        ("Erased after", date(person.expires_at) or "No date set"),
    ]
    details += [
        (field, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for field, value in person.metadata.items()
    ]
    answer = ""
    if consent := person.consent:
        answer = (
            f"<h2>Answer to the invitation</h2><p>{'Agreed to' if consent['given'] else 'Declined'} this text at "
            f'{time(consent["at"])}:</p><blockquote dir="auto">{escape(consent["text"])}</blockquote>'
        )
        if consent["given"] and not person.consented_at:
            answer += "<p>This consent has since been withdrawn.</p>"
    visit_rows = [
        (time(row.at), time(row.last_seen_at), "Camera" if row.source == "face" else "Staff", row.door or "")
        for row in visits
    ]
    # A miss is stored with its person only if they had lapsed.
    miss_rows = [(time(miss["at"]), "Membership had ended", miss["door"], str(miss["face_width"])) for miss in misses]
    miss_table = _table(("Seen", "Reason", "Door", "Face width in pixels"), miss_rows)
    missed = f"<h2>Visits with no check-in ({len(miss_rows):,})</h2>{miss_table}" if miss_rows else ""
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{escape(person.name)}</title><style>{_STYLE}</style>
<h1>What is held on <bdi>{escape(person.name)}</bdi></h1>
<p>As of {time(now())}. All times are in {escape(time_zone)}.</p>
<h2>Details</h2>{_table((), details)}
{answer}
<h2>Pictures ({len(images):,})</h2>{"".join(map(figure, images))}
<p>Each picture is stored with a list of numbers that describes the face. The numbers are in the same export.</p>
<h2>Visits ({len(visit_rows):,})</h2>{_table(("Arrived", "Last seen", "Checked in by", "Door"), visit_rows)}
{missed}
</html>
"""


def _picture(data: bytes, image_format: str) -> str:
    return f'<img alt="Enrolled picture" src="data:image/{image_format};base64,{b64encode(data).decode()}">'


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = ("".join(f"<td><bdi>{escape(cell)}</bdi></td>" for cell in row) for row in rows)
    return f"<table><tr>{head}</tr>{''.join(f'<tr>{cells}</tr>' for cells in body)}</table>" if rows else ""
