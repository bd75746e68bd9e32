"""A comparison as one HTML page that needs no other file and no network."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..faces.ears import read_ear
from ..faces.face import find_faces
from ..faces.sample import take_sample
from ..features.extractor import Extractor
from ..images.encode import decode_png, encode_png
from . import summary
from .canvas import draw
from .charts import cmc_chart, distance_chart, open_set_chart
from .comparison import Evaluation, Result
from .mistakes import Mistake, MistakeKind
from .sweep_charts import sweep_charts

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
    featured = summary.featured(comparison)
    return environment.get_template("report.html").render(
        comparison=comparison,
        summary=summary,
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
