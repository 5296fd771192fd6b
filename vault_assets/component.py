"""A project as a Dagster Component, for a Dagster project that a team already has."""

import os

import dagster as dg
from pydantic import BaseModel, Field

from vault_assets.build import build_definitions


class _Options(BaseModel):
    project_dir: str = Field(description="The folder with vault.yaml.")
    environment: str | None = Field(None, description="One of those in vault.yaml.")
    key_prefix: str | None = Field(None, description="Goes before its assets' keys.")


class _Scaffolder(dg.Scaffolder[_Options]):
    """For `dg scaffold defs`, which is given `project_dir` as seen from the current folder."""

    @classmethod
    def get_scaffold_params(cls) -> type[_Options]:
        return _Options

    def scaffold(self, request: dg.ScaffoldRequest[_Options]) -> None:
        defs_folder = request.target_path.parent if request.append else request.target_path
        found = os.path.relpath(os.path.realpath(request.params.project_dir), defs_folder.resolve())
        given = request.params.model_dump(exclude_none=True)
        dg.scaffold_component(request, given | {"project_dir": found})


@dg.scaffold_with(_Scaffolder)
class QueryVaultComponent(dg.Component, dg.Model, dg.Resolvable):
    """The assets, checks, jobs and sensors of a Query Vault project.

    `project_dir` is relative to the folder of the defs.yaml, unless it is absolute.
    """

    project_dir: str
    environment: str | None = None
    key_prefix: str | list[str] | None = None

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return build_definitions(
            context.path / self.project_dir,
            self.environment,
            key_prefix=self.key_prefix or (),
            keep_last_good=True,
        )
