"""Arrays that pydantic can write as JSON, so that what a tracker remembers can travel with its client."""

from base64 import b64decode, b64encode
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator


def _written(array: NDArray[Any]) -> tuple[str, tuple[int, ...], str]:
    return array.dtype.str, array.shape, b64encode(array.tobytes()).decode()


def _read(written: tuple[str, tuple[int, ...], str]) -> NDArray[Any]:
    dtype, shape, data = written
    return np.frombuffer(b64decode(data), dtype).reshape(shape)


PortableArray = Annotated[NDArray[Any], PlainValidator(_read), PlainSerializer(_written)]
