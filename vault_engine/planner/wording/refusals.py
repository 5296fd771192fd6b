"""Words why finished work cannot run again."""

from vault_engine.common.errors import Refusal
from vault_engine.planner import obstacles as o
from vault_engine.planner.wording.commands import job_command

NOT_KEEPABLE = "it is not a plain table of this database whose rows can all be read"


class ReplayRefused(Refusal):
    def __init__(self, obstacle: o.Obstacle) -> None:
        super().__init__(*word_obstacle(obstacle))
        self.obstacle = obstacle


class TableDisturbed(Refusal):
    """The warehouse shows a change from outside, of which the ledger knew nothing."""

    def __init__(self, table: str) -> None:
        super().__init__(*changed_outside(table))


def ways_round(refusal: Exception) -> list[str]:
    """The fields of a `Selection`, any one of which would get past the refusal."""
    obstacle = refusal.obstacle if isinstance(refusal, ReplayRefused) else None
    if isinstance(obstacle, o.NoCheckpoint):
        return ["rebuild"] * obstacle.may_rebuild + ["inexact"] * obstacle.may_be_inexact
    disturbed = isinstance(refusal, TableDisturbed) or isinstance(obstacle, o.ChangedOutside)
    return ["discard_changes"] * disturbed


def word_obstacle(obstacle: o.Obstacle) -> tuple[str, str]:
    """The cause and the fix, each as whole sentences."""
    job, run, purpose = obstacle.work
    who, tables = run.describe(job.name), ", ".join(job.targets)
    lead = f"{who} must run again to {purpose}, but" if purpose else f"{who} cannot run again:"
    match obstacle:
        case o.RerunForbidden(_, stage):
            where = f"the stage {stage}" if stage else f"the batch `{run.batch}`"
            return (
                f"{lead} {where} has `rerun: never`, so only its latest date may.",
                "Set `rerun: manual` to allow it.",
            )
        case o.Inactive(_, why):
            return f"{lead} {why}.", f"Switch it on: qvault job on {job.name}"
        case o.FileGone(_, path, one_of_several):
            role = "part of what it loaded into" if one_of_several else "from which it loads"
            return f"{lead} {path}, {role} {tables}, is gone.", "Put it back."
        case o.FileMovedOn(_, path, holder):
            return (
                f"{lead} {path} has since been written for {holder.label}, and cannot be put back "
                "as it was.",
                "Keep those rows in a table, which can go back.",
            )
        case o.NotRepeatable(_, earlier):
            way = (
                "let the earlier date run out of order"
                if earlier
                else "undo its work by hand and say so"
            )
            return (
                f"{lead} it is not repeatable ({job.traits.why_not_repeatable}), so {tables} "
                "would be wrong.",
                f"If you have to, {way} with: "
                + job_command("job resolve", job, earlier or run, "--redo"),
            )
        case o.NeverWritten(_, table, holder):
            return (
                f"{table} now holds {holder.label}, and cannot be restored for {run.label}, when "
                "nothing had written it.",
                f"Rerun its writer for that date too, or else: {job_command('job skip', job, run)}",
            )
        case o.NoCheckpoint(table=table):
            lead = f"{who} cannot be undone:" if obstacle.taken_out else lead
            return f"{lead} {_no_checkpoint(obstacle)}.", _ways_without(obstacle)
        case o.ChangedOutside(_, table):
            return changed_outside(table)
        case o.InputConsumed():
            return (
                f"{lead} {job.traits.consumes}, so its rows could not be written again.",
                "Bring its input back and undo its work by hand, then say so with: "
                + job_command("job resolve", job, run, "--redo"),
            )
        case o.UsedByFailedJob():
            return f"{job.name} is done, and a failed job has used what it wrote.", ""
        case o.SourceStale():
            writer = obstacle.writer
            return (
                f"{who} is built on {obstacle.table}, which "
                f"{writer.run.describe(writer.job.name)} left stale.",
                "Restate both with: qvault run --stale",
            )


def changed_outside(table: str) -> tuple[str, str]:
    return (
        f"{table} has been changed outside Query Vault since its checkpoint, and going back would "
        "drop that change.",
        "To drop it, give the command again with --discard-changes; `qvault undo --last` can then "
        "bring it back.",
    )


def changed_while_away(table: str) -> str:
    return (
        f"{table} was changed outside Query Vault while it showed an earlier date, and putting it "
        "back would drop that change. Copy what you need from it, and then: "
        "qvault run --discard-changes"
    )


def cannot_go_back(table: str) -> tuple[str, str]:
    return (
        f"{table} cannot go back, as {NOT_KEEPABLE}.",
        "Have its job write to a table directly, or take the rows out by hand.",
    )


def why_in_doubt(obstacle: o.Obstacle) -> str:
    """Why a job that cannot resume cannot start from the top either, as a phrase."""
    if isinstance(obstacle, o.NoCheckpoint):
        return _no_checkpoint(obstacle)
    if isinstance(obstacle, o.ChangedOutside):
        return (
            f"{obstacle.table} has been changed outside Query Vault since its checkpoint "
            "(`qvault run --restart --discard-changes` drops that change)"
        )
    return word_obstacle(obstacle)[0].removesuffix(".")


def _no_checkpoint(obstacle: o.NoCheckpoint) -> str:
    why = {
        o.Lack.TOO_OLD: f"only its last {obstacle.limit} dates are kept (`history`)",
        o.Lack.TOO_LARGE: f"it has more than {obstacle.limit or 0:,} rows (`history_max_rows`)",
        o.Lack.OUT_OF_REACH: NOT_KEEPABLE,
        o.Lack.NO_HISTORY: "its `history` is 0",
        o.Lack.NOT_CARRIED: "a table that is filled anew has none unless its job sets `history`",
        o.Lack.EARLIER_RELEASE: "an earlier release ran that date",
        o.Lack.EVENT: "jobs that run for events keep none",
        o.Lack.NOT_KEPT: "none was kept for that date",
    }[obstacle.lack]
    return f"{obstacle.table} has no checkpoint to go back to, as {why}"


def _ways_without(obstacle: o.NoCheckpoint) -> str:
    job, run, _ = obstacle.work
    ways = []
    if obstacle.may_rebuild:
        ways.append("--rebuild empties it and runs it from the calendar's start.")
    if obstacle.may_be_inexact:
        ways.append("--inexact goes on with the table as it is, and leaves those dates WARNING.")
    if ways:
        return " ".join(["Give the command again with a way round that.", *ways])
    return f"Undo its work by hand, then say so: {job_command('job resolve', job, run, '--redo')}"
