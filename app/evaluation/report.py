"""A comparison as one HTML page that needs no other file and no network."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..imaging.codec import decode_png, encode_png
from ..imaging.face import find_faces, read_ear
from ..imaging.sample import take_sample
from ..recognition.pipeline import Extractor
from . import tables
from .charts import cmc_chart, distance_chart, draw, open_set_chart, sweep_charts
from .comparison import Evaluation, Result
from .metrics import Mistake, MistakeKind

_MISTAKES: dict[MistakeKind, str] = {
    "wrong_name": "Given the wrong name",
    "stranger_named": "Stranger given a name",
    "wrong_nearest": "Wrong person, not named",
    "not_named": "Right person, not named",
}


def render_report(comparison: Evaluation, extractor: Extractor, *, cropped: bool) -> str:
    def pictures(result: Result, mistake: Mistake) -> list[str]:
        """The probe and its nearest image as the model saw them, which also shows up bad framing."""
        if result.view == "ear":
            crops = [read_ear(image.ear.read_bytes()).crop for image in (mistake.probe, mistake.nearest) if image.ear]
        else:
            detector = extractor.detector
            crops = [
                find_faces(mistake.probe.path.read_bytes(), detector, cropped=cropped)[0].crop,
                decode_png(take_sample(mistake.nearest.path.read_bytes(), detector, cropped=cropped).crop),
            ]
        return [_data_url(encode_png(crop), "image/png") for crop in crops]

    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["svg"] = lambda chart: _data_url(draw([chart]), "image/svg+xml")
    featured = tables.featured(comparison)
    return environment.get_template("report.html").render(
        comparison=comparison,
        summary=tables,
        featured=featured,
        sweep_charts=sweep_charts(comparison),
        cmc_chart=cmc_chart(featured),
        open_set_chart=open_set_chart(featured),
        distance_chart=distance_chart,
        pictures=pictures,
        mistake_titles=_MISTAKES,
    )


def _data_url(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{b64encode(data).decode()}"
