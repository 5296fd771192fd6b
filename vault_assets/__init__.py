"""Query Vault's catalog as Dagster assets, partitions, checks, jobs and sensors."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vault_assets.build import build_definitions
    from vault_assets.component import QueryVaultComponent

__all__ = ["QueryVaultComponent", "build_definitions"]


def __dir__() -> list[str]:
    # `dg list components` and `dg scaffold defs` find the Component by this.
    return __all__


def __getattr__(name: str) -> object:
    # The console links to assets by their keys, and must not pay for importing Dagster.
    if name in __all__:
        from vault_assets import component

        return getattr(component, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
