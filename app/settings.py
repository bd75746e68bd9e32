"""Settings of one server or command, from KERNELFACE_* variables. Galleries store their own settings."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from platformdirs import user_cache_path
from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict


def _split(keys: SecretStr | None) -> list[str]:
    return [key.strip() for key in keys.get_secret_value().split(",") if key.strip()] if keys else []


def _check_keys(keys: SecretStr) -> SecretStr:
    if not _split(keys) or not all(key.isascii() and key.isprintable() for key in _split(keys)):
        raise ValueError("a key must be printable ASCII; `openssl rand -hex 24` makes a good one")
    return keys


# Several keys, separated by commas, let a key be rotated with no downtime.
Keys = Annotated[SecretStr, AfterValidator(_check_keys)]


def _normalise_origins(text: str) -> str:
    """Normalise origins to the form that browsers send: lower case, with no path and no default port."""
    origins = [origin.strip().lower().rstrip("/") for origin in text.split(",") if origin.strip()]
    if not all(re.fullmatch(r"[a-z][a-z0-9+.-]*://[a-z0-9_.:\[\]-]+", origin) for origin in origins):
        raise ValueError("list whole origins with commas between, such as https://desk.example,http://localhost:3000")
    return ",".join(re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin) for origin in origins)


def _normalise_prefix(text: str) -> str:
    return f"/{text.strip('/')}".rstrip("/")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="KERNELFACE_", env_ignore_empty=True, hide_input_in_errors=True)

    store: Path = Field(Path("models_store"), description="The folder of the SQLite file")
    database_url: SecretStr | None = Field(None, description="A `postgresql://` URL, with any of libpq's options")
    weights: Path | None = Field(None, description="The networks' folder, in place of the user's cache")
    embedding_model: Path | None = Field(None, description="A calibrated ONNX network, in place of SFace")
    github_mirror: str = Field("https://raw.githubusercontent.com", description="The source of the photo check's files")

    host: str = Field("127.0.0.1", description="The address to listen on. Any but loopback needs a main key")
    port: int = Field(8000, ge=0, le=65_535, description="The port to listen on")
    workers: int = Field(1, ge=1, description="Server processes. Each holds the models in memory")
    api_key: Keys | None = Field(None, description="The main key, or several with commas between")
    identify_key: Keys | None = Field(None, description="Identify keys that open every gallery. They need a main key")
    cors_origins: Annotated[str, AfterValidator(_normalise_origins)] = Field(
        "", description="Origins that may call the API"
    )
    root_path: Annotated[str, AfterValidator(_normalise_prefix)] = Field(
        "", description="The path prefix that a proxy passes on"
    )
    url: str | None = Field(None, description="A server for commands to call, in place of the store")

    max_pending_reads: int = Field(128, ge=1, description="Reads that a worker queues before it answers `overloaded`")
    max_pending_writes: int = Field(32, ge=1, description="The same limit for writes")
    lock_timeout: float = Field(120, gt=0, description="Seconds that a write waits for its turn")
    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="`debug` to `error`")

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: object) -> object:
        """Kubernetes gives pods KERNELFACE_PORT=tcp://... when there is a Service named kernelface."""
        return cls.model_fields["port"].default if str(port).startswith("tcp://") else port

    @model_validator(mode="after")
    def _identify_key_needs_api_key(self) -> Self:
        if self.identify_key and not self.api_key:
            raise ValueError("KERNELFACE_IDENTIFY_KEY restricts nothing unless KERNELFACE_API_KEY is set too")
        if set(self.api_keys) & set(self.identify_keys):
            raise ValueError("KERNELFACE_IDENTIFY_KEY must differ from KERNELFACE_API_KEY")
        return self

    @property
    def api_keys(self) -> list[str]:
        return _split(self.api_key)

    @property
    def identify_keys(self) -> list[str]:
        return _split(self.identify_key)

    @property
    def allowed_origins(self) -> list[str]:
        return self.cors_origins.split(",") if self.cors_origins else []

    @property
    def weights_folders(self) -> list[Path]:
        """The folders to search for networks. Downloads go to the first writable folder."""
        if self.weights:
            return [self.weights]
        try:
            return [user_cache_path("kernelface", appauthor=False) / "weights", self.store / "weights"]
        except RuntimeError:  # this user has no home
            return [self.store / "weights"]
