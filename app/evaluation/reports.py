"""`kernelface.evaluate`, and the report files that it and the command write."""

import json
import warnings
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from threadpoolctl import threadpool_limits

from ..errors import Code, KernelfaceError
from ..gallery.folders import NameFrom
from ..gallery.recogniser import open_image, settings_with
from ..imaging.codec import decode, encode_png
from ..imaging.face import find_faces, read_ear
from ..imaging.sample import take_sample
from ..recognition.pipeline import Extractor
from . import metrics, tables
from .comparison import WITHOUT_NETWORKS, Evaluation, Result, run_evaluation
from .dataset import Data, Image
from .protocols import Options, ProtocolName

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PathLike = str | PathLike[str]

_PAGE_SUFFIXES = (".html", ".htm", "")
_CHART_SUFFIXES = (".pdf", ".svg", ".png")
_TEXT_SUFFIXES = (".csv", ".json", ".tex")
_DETAIL_KEYS = ("answering", "threshold", "cmc", "open_set", "confused_pairs", "mistakes")


class Results(list[dict[str, Any]]):
    """The records that `evaluate` returns, one for each row of the table, with the reports that belong to them."""

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(tables.as_records(evaluation))
        self._evaluation = evaluation

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle and copy as a plain list, because the evaluation holds the images and the loaded networks."""
        return list, (list(self),)

    def figures(self) -> dict[str, "Figure"]:
        """Draw the charts as Matplotlib figures, under the names that `plots` gives their files."""
        require_plots()
        from . import charts

        return charts.as_figures(charts.all_charts(self._evaluation))

    def to_latex(self, rates: str | Iterable[str] = tuple(metrics.RATES)) -> str:
        """Format the given rates as a LaTeX table, which needs the package booktabs."""
        return tables.as_latex(self._evaluation, [_checked_rate(rate) for rate in _as_list(rates)])

    def save(self, *reports: _PathLike, plots: _PathLike | None = None) -> None:
        """Write files, as the arguments `report` and `plots` of `evaluate` do."""
        paths, folder = _output_paths(reports, plots)
        write_outputs(self._evaluation, paths, folder)

    def paired_test(
        self, first: str, second: str, *, rate: str = "rank1", enrol: int | None = None
    ) -> dict[str, float]:
        """Test whether two methods differ in a rate, with the person as the unit.

        `first` and `second` are values of `recipe`. With ears, add the view, as in "kfda, fused". `enrol` chooses
        among several counts of enrolled images.

        Returns `difference` (first minus second), its 95% interval from `low` to `high`, the two-sided `p_value` of
        an exact sign-flip test, and the numbers of `people` and `trials`.
        """
        counts = [plan.enrol for plan in self._evaluation.plans]
        if enrol not in counts and (enrol is not None or len(counts) > 1):
            raise ValueError(f"Choose enrol from {counts}.")
        runs = {result.name: result.runs for result in self._evaluation.results if enrol in (None, result.plan.enrol)}
        for name in (first, second):
            if name not in runs:
                raise ValueError(f"There is no result {name!r}. Choose from {list(runs)}.")
        if test := metrics.paired_test(_checked_rate(rate), runs[first], runs[second], self._evaluation.dataset):
            return test
        raise ValueError(f"{rate} was not measured for both {first} and {second}.")


def evaluate(
    data: _PathLike | tuple[Any, Any],
    recipe: Any = (),
    *,
    descriptor: str | Iterable[str] = (),
    protocol: ProtocolName | None = None,
    enrol: int | Iterable[int] | None = None,
    splits: int = 10,
    seed: int = 0,
    stranger_percent: float = 25,
    name_from: NameFrom | None = None,
    cropped: bool | None = None,
    ears: _PathLike | tuple[Any, Any] | None = None,
    report: _PathLike | Iterable[_PathLike] = (),
    plots: _PathLike | None = None,
    weights: _PathLike | None = None,
    details: bool = False,
) -> Results:
    """Measure recipes and scikit-learn estimators on the same splits of labelled faces.

        results = evaluate((X, y), ["klda", "kpca:degree=1..3", SVC()], protocol="random", enrol=[1, 2, 3])
        pandas.DataFrame(results)

    Parameters
    ----------
    data : path or (X, y)
        A folder, or images X with their people y. X is a stack or a list of images, or a matrix with a row for each.
    recipe : str, estimator, list or dict
        The methods to compare. A dictionary gives them labels. A transformer is followed by a nearest neighbour.
    enrol : int or list of int
        The number of images of each person to enrol. Each number gets its own rows.
    cropped : bool
        Whether the images are face crops. By default they are if X holds only small images.
    weights : path
        The folder of the face networks.
    details : bool
        Add the other fields of the JSON report to each record, and do not warn about notes.

    The other arguments are the options of `kernelface evaluate`.

    Returns
    -------
    A list of the CSV report's rows, with the methods `figures`, `to_latex`, `paired_test` and `save`.
    """
    source = _as_data(data, "data")
    options = Options(
        recipes=[(str(key), value) for key, value in recipe.items()]
        if isinstance(recipe, Mapping)
        else _as_list(recipe),
        descriptors=_as_list(descriptor),
        protocol=protocol,
        enrol=_as_list(enrol),
        splits=splits,
        seed=seed,
        stranger_percent=stranger_percent,
        name_from=name_from,
        cropped=cropped,
        ears=None if ears is None else _as_data(ears, "ears"),
    )
    reports, plots = _output_paths(_as_list(report), plots)
    extractor = Extractor(settings_with(weights))
    if not (options.recipes or options.descriptors or extractor.has_networks):
        warnings.warn(WITHOUT_NETWORKS, stacklevel=2)
    # The server and the command also use one BLAS thread. On a busy machine, more threads make small fits far slower.
    with threadpool_limits(1, "blas"):
        evaluation = run_evaluation(source, options, extractor)
    write_outputs(evaluation, reports, plots)
    results = Results(evaluation)
    if details:
        _add_details(results, tables.as_document(evaluation))
    else:
        for heading, notes in tables.note_groups(evaluation).items():
            first = f"{notes[0].subject}. {notes[0].detail}".strip()
            warnings.warn(f"{heading}: {len(notes):,}, which details=True lists. The first: {first}", stacklevel=2)
    return results


def _checked_rate(rate: str) -> str:
    if rate not in metrics.RATES:
        raise ValueError(f"A rate is one of {', '.join(metrics.RATES)}, not {rate!r}.")
    return rate


def _as_list(values: Any) -> list[Any]:
    """Wrap a single value in a list. Text, pipelines and ensembles are single values, although they are iterable."""
    if values is None:
        return []
    is_single = isinstance(values, str) or hasattr(values, "fit") or not isinstance(values, Iterable)
    return [values] if is_single else list(values)


def _as_data(data: object, argument: str) -> Data:
    if isinstance(data, str | PathLike):
        if not (folder := Path(data).expanduser()).is_dir():
            raise NotADirectoryError(f"There is no folder {folder}.")
        return folder
    if isinstance(data, tuple | list) and len(data) == 2 and all(hasattr(part, "__len__") for part in data):
        return data[0], data[1]
    raise TypeError(f"{argument} is a folder or a pair (X, y), as in evaluate((X, y)), not {type(data).__name__}.")


def _output_paths(reports: Iterable[_PathLike], plots: _PathLike | None) -> tuple[list[Path], Path | None]:
    paths = [Path(report).expanduser() for report in reports]
    folder = None if plots is None else Path(plots).expanduser()
    prepare_outputs(paths, folder)
    return paths, folder


def _add_details(records: list[dict[str, Any]], document: dict[str, Any]) -> None:
    for record, result in zip(records, document["results"], strict=True):
        files = document["splits"][result["first_split"] :]
        splits = [run | {"images": images} for run, images in zip(result["splits"], files, strict=False)]
        record.update({key: result[key] for key in _DETAIL_KEYS}, splits=splits, notes=document["notes"])


def has_plots() -> bool:
    return bool(find_spec("matplotlib") and find_spec("jinja2"))


def require_plots() -> None:
    if not has_plots():
        raise KernelfaceError(
            Code.INVALID_REQUEST,
            'Charts need the extra `plots`. Install it, as in pip install ".[plots]". CSV, LaTeX and JSON do not.',
        )


def prepare_outputs(reports: Sequence[Path], plots: Path | None) -> None:
    """Check the output paths and create the charts' folder, before an evaluation that may take an hour."""
    for report in reports:
        if report.suffix.lower() not in _PAGE_SUFFIXES + _CHART_SUFFIXES + _TEXT_SUFFIXES:
            raise ValueError(f"The report {report.name} should end in .html, .csv, .tex, .json, .pdf, .svg or .png.")
        if not report.parent.is_dir() and report.parent != plots:
            raise ValueError(f"The report's folder, {report.parent}, does not exist.")
    if plots or any(report.suffix.lower() not in _TEXT_SUFFIXES for report in reports):
        require_plots()
    if plots:
        plots.mkdir(parents=True, exist_ok=True)


def write_outputs(evaluation: Evaluation, reports: Sequence[Path], plots: Path | None) -> None:
    """Write each report in the format that its suffix names, and each chart into the folder `plots`."""
    for report in reports:
        suffix = report.suffix.lower()
        content = _render(evaluation, suffix)
        if suffix in (*_PAGE_SUFFIXES, ".json"):
            report.touch(mode=0o600)  # both formats hold names, and the page holds faces
        report.write_bytes(content)
    if plots:
        from . import charts

        charts.write_charts(charts.all_charts(evaluation), plots)


def _render(evaluation: Evaluation, suffix: str) -> bytes:
    if suffix == ".json":
        return json.dumps(tables.as_document(evaluation)).encode()
    if suffix == ".csv":
        return tables.as_csv(evaluation).encode()
    if suffix == ".tex":
        return tables.as_latex(evaluation).encode()
    if suffix in _CHART_SUFFIXES:
        from . import charts

        return charts.draw(charts.all_charts(evaluation), suffix.removeprefix("."))
    return _render_page(evaluation).encode()


def _render_page(evaluation: Evaluation) -> str:
    """Render one HTML page that needs no other file and no network."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from . import charts

    def model_inputs(result: Result, probe: Image, enrolled: Image) -> list[str]:
        """Return two images as the model saw them, which also reveals bad framing."""
        if result.view == "ear":
            crops = [read_ear(open_image(image.ear)) for image in (probe, enrolled) if image.ear is not None]
        else:
            detector, cropped = evaluation.extractor.detector, evaluation.cropped
            crops = [
                find_faces(open_image(probe.source), detector, cropped=cropped)[0].crop,
                decode(take_sample(open_image(enrolled.source), detector, cropped=cropped).crop).pixels,
            ]
        return [_data_url(encode_png(crop), "image/png") for crop in crops]

    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["svg"] = lambda chart: _data_url(charts.draw([chart]), "image/svg+xml")
    return environment.get_template("report.html").render(
        evaluation=evaluation, tables=tables, charts=charts, metrics=metrics, model_inputs=model_inputs
    )


def _data_url(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{b64encode(data).decode()}"
