"""`kernelface openapi`."""

from .terminal import print_json


def openapi() -> None:
    """Print the OpenAPI document."""
    from ..main import create_app

    print_json(create_app().openapi())
