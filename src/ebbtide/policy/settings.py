"""Sources, stores and the top level of the file. URLs are kept as written, and resolved when used."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, PrivateAttr, field_validator, model_validator

from ebbtide.errors import PolicyError
from ebbtide.policy.durations import Duration
from ebbtide.policy.faults import Fault
from ebbtide.policy.fields import (
    Identifiers,
    Length,
    Model,
    Switch,
    TableName,
    Text,
    ZoneName,
    blank_as_empty,
    duration_or,
    folded,
    one_or_many,
    short_for,
)
from ebbtide.policy.health import HealthSettings
from ebbtide.policy.schedule import ScheduleSettings
from ebbtide.policy.shards import MOST_SHARDS, NAME_RULE, PLACEHOLDER, Shard, is_shard_name
from ebbtide.policy.variables import expand
from ebbtide.policy.windows import Window

Section = Annotated[dict[str, Any], BeforeValidator(blank_as_empty)]


class Throttle(Model):
    replicas: Annotated[tuple[Text, ...], BeforeValidator(one_or_many)] = Field((), repr=False)
    max_lag: Length = Duration(10, "s")
    max_pause: Length = Duration(1, "h")
    probe: Text | None = None
    window: Annotated[Window, PlainValidator(Window.from_setting)] | None = None
    rows_per_second: int | None = Field(None, ge=1)
    delete_connections: int = Field(2, ge=1, le=2)


class ShardSettings(Model):
    url: Text | None = Field(None, repr=False)
    replicas: Annotated[tuple[Text, ...], BeforeValidator(one_or_many)] = Field((), repr=False)


def _shards(value: Any) -> Any:
    """A name is a shard's identity, so a list of bare URLs, which only their order tells apart, is refused."""
    if not isinstance(value, list | dict) or not 0 < len(value) <= MOST_SHARDS:
        raise Fault(f"this takes 1 to {MOST_SHARDS:,} shards, each written NAME: URL")
    if not all(isinstance(name, str) and is_shard_name(name) for name in value):
        raise Fault(f"{NAME_RULE}; write each as NAME: URL")
    if len(set(map(folded, value))) < len(value):
        raise Fault("two shards have the same name, letter case aside; rename one")
    given = value if isinstance(value, dict) else dict.fromkeys(value)
    return {name: {"url": each} if each and isinstance(each, str) else each or {} for name, each in given.items()}


class SourceSettings(Model):
    """One database, or with `shards` or `schemas` a fleet."""

    url: Text = Field("", repr=False)
    shards: Annotated[dict[str, ShardSettings], BeforeValidator(_shards)] = Field(default_factory=dict)
    schemas: Annotated[tuple[TableName, ...], BeforeValidator(one_or_many)] = ()
    excepted: Annotated[tuple[TableName, ...], BeforeValidator(one_or_many)] = Field((), alias="except")
    protected: Annotated[tuple[TableName, ...], BeforeValidator(one_or_many)] = ()
    no_hidden_foreign_keys: bool = False
    pooler: Literal["session"] | None = None
    parallel: int = Field(1, ge=1, le=64)
    skip_cdc: bool = False
    throttle: Annotated[Throttle, BeforeValidator(blank_as_empty)] = Throttle.model_validate({})
    _shard: Shard | None = PrivateAttr(None)

    @property
    def is_fleet(self) -> bool:
        return bool(self.shards or self.schemas)

    @property
    def shard(self) -> Shard | None:
        """Set if this source is one shard of a fleet."""
        return self._shard

    def url_of(self, shard: str) -> str:
        own = self.shards.get(shard)
        return (own and own.url) or self.url.replace(PLACEHOLDER, shard)

    def for_shard(self, shard: Shard) -> "SourceSettings":
        own = self.shards.get(shard.name)
        replicas = (own and own.replicas) or tuple(u.replace(PLACEHOLDER, shard.name) for u in self.throttle.replicas)
        throttle = self.throttle.model_copy(update={"replicas": replicas}) if replicas else self.throttle
        # Where tables are compared by their source's URL, no two shards may seem to be one.
        url = f"{self.url}#{shard.name}" if self.schemas else self.url_of(shard.name)
        settings = self.model_copy(update={"url": url, "shards": {}, "schemas": (), "throttle": throttle})
        settings._shard = shard
        return settings

    @model_validator(mode="after")
    def _has_its_urls(self) -> Self:
        if self.shards and self.schemas:
            raise Fault("a fleet has either 'shards' or 'schemas'; keep one", "schemas")
        if not self.schemas and (unused := sorted(self.model_fields_set & {"schemas", "excepted"})):
            raise Fault("'schemas' needs a pattern, such as tenant_*; add one", unused[-1].removesuffix("ed"))
        if not (self.url or self.shards):
            raise Fault("the key 'url' is missing; add it")
        if self.shards and self.url and PLACEHOLDER not in self.url:
            raise Fault(f"beside 'shards' this needs {PLACEHOLDER} where the name goes; add that, or remove it", "url")
        if lacking := [name for name, shard in self.shards.items() if not (shard.url or self.url)]:
            raise Fault(f"this has no URL; give it one, or the source a 'url' with {PLACEHOLDER}", "shards", lacking[0])
        return self

    @field_validator("protected", "schemas", "excepted")
    @classmethod
    def _one_pattern_each(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        # Without brackets, "a, b" is one pattern, which would protect neither table.
        if any("," in pattern for pattern in patterns):
            raise Fault("write several tables as a list, such as [ledger, invoices]")
        return patterns


class StoreSettings(Model):
    url: Text = Field(repr=False)
    endpoint: Text | None = Field(None, repr=False)
    region: Text | None = None
    encryption: Literal["AES256", "aws:kms"] | None = None
    written_kms_key: Text | None = Field(None, alias="kms_key")
    storage_class: Text | None = None

    @property
    def kms_key(self) -> str | None:
        try:
            return self.written_kms_key and expand(self.written_kms_key)
        except Fault as fault:
            raise PolicyError(f"kms_key: {fault}.") from None

    def s3_keys(self) -> list[str]:
        return [key for key, value in self.model_dump(by_alias=True).items() if key != "url" and value]

    @field_validator("storage_class")
    @classmethod
    def _can_be_read_back(cls, name: str | None) -> str | None:
        # Any other name passes, because S3-compatible servers define their own.
        if name and name.upper() in ("GLACIER", "DEEP_ARCHIVE"):
            raise Fault(f"objects in {name.upper()} cannot be read back to verify them; use GLACIER_IR or STANDARD_IA")
        if name and "${" in name:
            raise Fault("variables are not read here; write the value itself")
        return name

    @model_validator(mode="after")
    def _key_needs_kms(self) -> Self:
        if self.written_kms_key and self.encryption != "aws:kms":
            raise Fault("a key is used only with 'encryption: aws:kms'; add that or remove the key", "kms_key")
        return self


class PolicyFile(Model):
    """The file as written. Streams are validated later, once `defaults` is merged into them."""

    version: Literal["1"]
    timezone: ZoneName = "UTC"
    purge: Switch = False
    second_approver: bool = False
    state_dir: Text = ".ebbtide"
    keep_reports: Annotated[Duration | None, duration_or("forever")] = Duration(90, "d")
    ledger: Text | None = Field(None, repr=False)
    schedule: Annotated[ScheduleSettings, short_for("run")] | None = None
    sources: dict[str, SourceSettings] = Field(min_length=1)
    stores: dict[str, StoreSettings] = Field(min_length=1)
    health: Annotated[HealthSettings, BeforeValidator(blank_as_empty)] = HealthSettings.model_validate({})
    defaults: Section = Field(default_factory=dict)
    streams: Annotated[dict[str, Section], BeforeValidator(blank_as_empty)] = Field(default_factory=dict)
    groups: Annotated[dict[str, Identifiers], BeforeValidator(blank_as_empty)] = Field(default_factory=dict)
    subjects: Annotated[dict[str, Section], BeforeValidator(blank_as_empty)] = Field(default_factory=dict)
