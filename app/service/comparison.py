"""Compare the faces of two pictures. No gallery is read, and nothing is stored."""

from typing import NamedTuple

from ..errors import KernelfaceError
from ..features.extractor import Extractor
from ..images.geometry import Box
from ..library.recogniser import Recogniser
from ..matching.matcher import Match
from ..matching.probes import Probe
from ..matching.recipes.catalogue import default_recipe
from .state.store import Store

DEFAULT_RATE = 0.01  # as for a gallery. It is a bound: most pictures stay far below it


class Comparison(NamedTuple):
    first: Box | None
    second: Box | None
    match: Match


def comparer(extractor: Extractor, false_match_rate: float = DEFAULT_RATE) -> Recogniser:
    """The recipe that a new gallery would get, at this rate."""
    recipe = default_recipe(has_networks=extractor.has_networks)
    return Recogniser.new(extractor, recipe.model_copy(update={"false_accept_rate": false_match_rate}))


def compare(store: Store, first: bytes, second: bytes, *, cropped: bool, false_match_rate: float) -> Comparison:
    """The largest face of each."""
    recogniser = comparer(store.extractor, false_match_rate)

    def largest(which: str, image: bytes) -> Probe:
        try:
            return recogniser.look(image, cropped=cropped, most=1)[0][0]
        except KernelfaceError as error:
            raise KernelfaceError(error.code, f"The {which} picture: {error.detail}") from error

    reference, probe = largest("first", first), largest("second", second)
    return Comparison(reference.box, probe.box, recogniser.compare(reference, [probe])[0].match)
