"""Everything that is known of an embedding network, as one record. Nothing else depends on a network's scale.

A gallery names its network by a string: the file's SHA-256 or, if it was calibrated, the whole record. So replicas
cannot disagree about it, and a gallery can be fitted again, to erase someone, on a server that lacks the file.
"""

import base64
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_serializer, model_validator

from ..errors import Code, KernelfaceError
from ..networks.weights import SFACE, SFACE_FLOAT, is_readable, sha256_of
from .cohorts import cohorts_in
from .priors import Prior

Side = Annotated[int, Field(ge=16, le=1024)]
Positive = Annotated[float, Field(gt=0)]


class _Value(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Input(_Value):
    """The network is given (level - mean) / deviation for each of its channels, where levels run from 0 to 255."""

    size: tuple[Side, Side] = (112, 112)  # width and height
    channels: Literal["RGB", "BGR"] = "RGB"
    channels_last: bool = False
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    deviation: tuple[Positive, Positive, Positive] = (1.0, 1.0, 1.0)


class Record(_Value):
    file: str
    sha256: str
    input: Input
    prior: Prior
    # The lengths of a worthless and of a clear face's vector, if the length says that.
    lengths: tuple[Positive, Positive] | None
    cohorts: str = Field("", repr=False)  # as `cohorts_in` reads them. Empty if no groups of people were measured

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        radius, tail, apart, people, _, lowest_rate = self.prior
        if not (0 < radius <= apart <= 2 and 0.001 <= tail <= 1 and people >= 0 and 0 < lowest_rate < 1):
            raise ValueError("the prior is out of range")
        if self.lengths and self.lengths[0] >= self.lengths[1]:
            raise ValueError("the lengths must rise")
        cohorts_in(self.cohorts)
        return self

    @field_serializer("prior")
    def _with_names(self, prior: Prior) -> dict[str, float | bool]:
        return prior._asdict()

    @property
    def calibrated(self) -> bool:
        return self.prior != _UNCALIBRATED


SFACE_COHORTS = Path(__file__).with_name("sface_cohorts.npy")
# `python -m benchmarks.priors` measures SFace, with the code that calibrates any network.
SFACE_RECORD = Record(
    file=SFACE.filename,
    sha256=SFACE.sha256,
    input=Input(),
    prior=Prior(1.076, 0.025, 1.181, people=24, decisive=True, lowest_rate=0.001),
    lengths=(5.8, 9.9),
    cohorts=base64.b64encode(SFACE_COHORTS.read_bytes()).decode(),
)
_PUBLISHED = {
    file.sha256: SFACE_RECORD.model_copy(update={"file": file.filename, "sha256": file.sha256})
    for file in (SFACE, SFACE_FLOAT)
}
# Any other network may, like dlib's, pack all faces into a narrow cone. No distance is sure to be two people's.
_UNCALIBRATED = Prior(0.34, 0.05, 2.0, people=2, lowest_rate=0.5)
LACKS_COHORTS = (
    "The network was calibrated without groups of people. Strangers of a group that it places close together, children "
    "above all, may get a name far more often than the gallery's rate. Run `kernelface weights calibrate` with "
    "`--groups FOLDER`."
)


@lru_cache(maxsize=64)
def record_of(network: str) -> Record:
    if network.startswith("{"):
        return _parse(network, "The gallery's record of its network")
    return _PUBLISHED.get(network) or Record(file="", sha256=network, input=Input(), prior=_UNCALIBRATED, lengths=None)


def network_in(path: Path) -> str:
    """The string by which a gallery names this file's network. A record of an earlier file there does not count."""
    sha256 = sha256_of(path)
    if is_readable(beside := record_path(path)):
        record = _parse(beside.read_bytes().removeprefix(b"\xef\xbb\xbf"), str(beside))
        if record.sha256 == sha256:
            return record.model_dump_json()
    return sha256


def record_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def how_to_calibrate(path: Path | None) -> str:
    return (
        f"{path or 'The network'} is not calibrated. Its input and its scale are guesses, so it may name few people, "
        f"or the wrong ones. Run `kernelface weights calibrate {path or 'NETWORK.onnx'} --faces FOLDER`."
    )


def _parse(text: str | bytes, what: str) -> Record:
    try:
        return Record.model_validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]
        raise KernelfaceError(
            Code.WEIGHTS_INVALID,
            f"{what} is not valid ({'.'.join(map(str, fault['loc'])) or 'as a whole'}: {fault['msg']}). "
            "`kernelface weights calibrate` writes it anew.",
        ) from None
