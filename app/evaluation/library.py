"""`kernelface.evaluate`, and the results that it returns."""

import warnings
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from threadpoolctl import threadpool_limits

from ..gallery.folders import NameFrom
from ..gallery.recogniser import settings_with
from ..recognition.pipeline import Extractor
from .dataset import Data, is_matrix, read_dataset, read_features
from .methods import WITHOUT_NETWORKS, parse_methods
from .protocols import ProtocolName, SplitProtocol, parse_counts
from .reports import AnyPath, Outputs, as_latex, as_records, note_groups, require_plots
from .results import RATES, Evaluation
from .runs import compare

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Results(list[dict[str, Any]]):
    """The records that `evaluate` returns, one for each row of the table, with the reports that belong to them."""

    def __init__(self, evaluation: Evaluation, *, details: bool) -> None:
        super().__init__(as_records(evaluation, details=details))
        self._evaluation = evaluation

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle and copy as a plain list, because the evaluation holds the images and the loaded networks."""
        return list, (list(self),)

    def figures(self) -> dict[str, "Figure"]:
        """Draw the charts as Matplotlib figures, under the names that `plots` gives their files."""
        require_plots()
        from .charts import all_charts, draw

        return {name: draw([chart]) for name, chart in all_charts(self._evaluation).items()}

    def to_latex(self, rates: str | Iterable[str] = tuple(RATES)) -> str:
        """Format the given rates as a LaTeX table, which needs the package booktabs."""
        return as_latex(self._evaluation, [_checked_rate(rate) for rate in _as_list(rates)])

    def save(self, *reports: AnyPath, plots: AnyPath | None = None) -> None:
        """Write files, as the arguments `report` and `plots` of `evaluate` do."""
        Outputs(reports, plots).write(self._evaluation)

    def paired_test(
        self, first: str, second: str, *, rate: str = "rank1", enrol: int | None = None
    ) -> dict[str, float]:
        """Test whether two methods differ in a rate, with the person as the unit.

        `first` and `second` are values of `recipe`. With ears, add the view, as in "kfda, fused". `enrol` chooses
        among several counts of enrolled images.

        Returns `difference` (first minus second), its 95% interval from `low` to `high`, the two-sided `p_value` of
        an exact sign-flip test, and the numbers of `people` and `trials`.
        """
        counts = list(dict.fromkeys(result.enrol for result in self._evaluation.results))
        if enrol not in counts and (enrol is not None or len(counts) > 1):
            raise ValueError(f"Choose enrol from {counts}.")
        results = {result.name: result for result in self._evaluation.results if enrol in (None, result.enrol)}
        for name in (first, second):
            if name not in results:
                raise ValueError(f"There is no result {name!r}. Choose from {list(results)}.")
        if test := results[first].paired_test(results[second], _checked_rate(rate)):
            return test
        raise ValueError(f"{rate} was not measured for both {first} and {second}.")


def evaluate(
    data: AnyPath | tuple[Any, Any],
    recipe: Any = (),
    *,
    descriptor: str | Iterable[str] = (),
    protocol: ProtocolName | None = None,
    enrol: int | Iterable[int] | str | None = None,
    splits: int = 10,
    seed: int = 0,
    stranger_percent: float = 25,
    name_from: NameFrom | None = None,
    cropped: bool | None = None,
    ears: AnyPath | tuple[Any, Any] | None = None,
    report: AnyPath | Iterable[AnyPath] = (),
    plots: AnyPath | None = None,
    weights: AnyPath | None = None,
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
    enrol : int, list of int or a range such as "1..5"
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
    data, ears = _as_data(data, "data"), None if ears is None else _as_data(ears, "ears")
    requests = recipe if isinstance(recipe, Mapping) else _as_list(recipe)
    descriptors = _as_list(descriptor)
    counts = parse_counts(enrol) if isinstance(enrol, str) else _as_list(enrol)
    splitter = SplitProtocol(protocol, counts, splits, seed, stranger_percent)
    outputs = Outputs(_as_list(report), plots)
    extractor = Extractor(settings_with(weights))
    if not (requests or descriptors or extractor.has_networks):
        warnings.warn(WITHOUT_NETWORKS, stacklevel=2)
    methods = parse_methods(
        requests, descriptors, has_networks=extractor.has_networks, has_ears=bool(ears), has_features=is_matrix(data)
    )
    if isinstance(data, tuple) and not any(method.recipe for method in methods):
        dataset = read_features(data)
    else:
        dataset = read_dataset(data, ears, name_from, cropped)
    # The server and the command also use one BLAS thread. On a busy machine, more threads make small fits far slower.
    with threadpool_limits(1, "blas"):
        evaluation = compare(dataset, methods, splitter, extractor)
    outputs.write(evaluation)
    if not details:
        for heading, notes in note_groups(evaluation).items():
            first = f"{notes[0].subject}. {notes[0].detail}".strip()
            warnings.warn(f"{heading}: {len(notes):,}, which details=True lists. The first: {first}", stacklevel=2)
    return Results(evaluation, details=details)


def _checked_rate(rate: str) -> str:
    if rate not in RATES:
        raise ValueError(f"A rate is one of {', '.join(RATES)}, not {rate!r}.")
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
