"""The settings in vault.yaml."""

from typing import Annotated, Any, Literal

from pydantic import Field

from vault_engine.catalog.batch_settings import BatchSettings
from vault_engine.catalog.deadline_settings import DeadlineSettings
from vault_engine.catalog.fields import Duration, GroupName, Keyword, Names, Settings
from vault_engine.catalog.hub_settings import SignalSettings
from vault_engine.catalog.job_settings import JobSettings
from vault_engine.catalog.job_table_settings import JobTableSettings
from vault_engine.catalog.openlineage_settings import OpenLineageSettings
from vault_engine.catalog.warehouse_settings import LedgerSettings, WarehouseSettings
from vault_engine.common.limits import MOST_WORKERS


class AreaSettings(Settings):
    path: str | None = None


class ProjectSettings(DeadlineSettings, SignalSettings):
    warehouse: WarehouseSettings = Field(default_factory=WarehouseSettings)
    ledger: LedgerSettings = Field(default_factory=LedgerSettings)
    workers: int = Field(default=4, ge=1, le=MOST_WORKERS)
    heartbeat_timeout: Annotated[Duration, Field(ge=1)] = 120.0
    order_scope: Annotated[Literal["group", "global"], Keyword] = "group"
    hosts: Names = ()
    areas: dict[GroupName, AreaSettings] = {}
    params: dict[str, Any] = {}
    defaults: JobSettings = Field(default_factory=JobSettings)
    groups: dict[GroupName, JobSettings] = {}
    vault: JobTableSettings | None = None
    openlineage: OpenLineageSettings | None = None
    batches: dict[str, BatchSettings] = {}
    environments: dict[str, dict[str, Any] | None] = {}
