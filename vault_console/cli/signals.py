"""The `flag`, `event`, `entity` and `client` commands."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from vault_console.cli.common import (
    Date,
    Json,
    complain,
    open_vault,
    place_of,
    print_json,
    print_table,
    say,
)

if TYPE_CHECKING:
    from vault_engine.access.callers import Caller
    from vault_engine.signals.intake import SignalIntake

app = typer.Typer()
flag = typer.Typer(help="Set, clear and list flags.", no_args_is_help=True)
event = typer.Typer(help="Send, list and retry events.", no_args_is_help=True)
entity = typer.Typer(help="Stand in for the owner of a table.", no_args_is_help=True)
client = typer.Typer(help="Register the systems that may call the API.", no_args_is_help=True)
for name, group in (("flag", flag), ("event", event), ("entity", entity), ("client", client)):
    app.add_typer(group, name=name)

Name = Annotated[str, typer.Argument(metavar="NAME")]
OneDate = Annotated[str, typer.Option(metavar="D", help="The business date.")]
ActionId = Annotated[int, typer.Argument(metavar="ID", help="As `event list` shows it.")]


def _me() -> "Caller":
    from vault_engine.access.callers import local_operator

    return local_operator("command line")


def _signals(context: typer.Context) -> "SignalIntake":
    from vault_engine.app.signals import intake

    return intake(open_vault(context))


@flag.command("set")
def set_flag(context: typer.Context, name: Name, date: OneDate) -> None:
    """Release the jobs that wait for a flag on one date."""
    dates = _signals(context).set_flag(_me(), name, date)
    say(f"The flag {name} is set for {', '.join(dates)}.")


@flag.command("clear")
def clear_flag(context: typer.Context, name: Name, date: OneDate) -> None:
    """Withdraw a flag. Work that it has already released stays done."""
    dates = _signals(context).set_flag(_me(), name, date, raised=False)
    say(f"The flag {name} is clear for {', '.join(dates)}.")


@flag.command("list")
def list_flags(context: typer.Context, as_json: Json = False) -> None:
    """Each flag, its jobs, and the latest dates for which it is set."""
    from vault_engine.reports import signals

    vault = open_vault(context)
    flags = signals.list_flags(vault.ledger, vault.catalog)
    if as_json:
        print_json(flags)
    elif not flags:
        say("No job waits for a flag. Name one in a job's `flags`.")
    else:
        rows = ((f["name"], ", ".join(f["jobs"]), ", ".join(f["dates"])) for f in flags)
        print_table(("flag", "jobs", "set for"), rows)


@event.command("send")
def send_event(
    context: typer.Context,
    name: Name,
    payload: Annotated[str, typer.Option(metavar="JSON", help="Or - for standard input.")] = "{}",
    key: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A repeat of this key does nothing.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Queue an event for the resident worker, a sensor or the next run."""
    from vault_engine.common.payloads import parse_json

    value = parse_json(sys.stdin.buffer.read() if payload == "-" else payload, "The payload")
    receipt = _signals(context).send_event(_me(), name, value, key=key)
    if as_json:
        print_json(receipt)
    elif receipt["duplicate"]:
        say(f"That key was used for event {receipt['actionId']}, so nothing was added.")
    else:
        say(f"{name} is queued as event {receipt['actionId']}.")


@event.command("list")
def list_events(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Only those that failed.")] = False,
    last: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="How many.")] = 20,
    as_json: Json = False,
) -> None:
    """Recent events, newest first."""
    from vault_engine.reports import signals

    vault, status = open_vault(context), "FAILED" if failed else None
    found = signals.list_events(vault.ledger, vault.catalog, name=name, status=status, limit=last)
    if as_json:
        print_json(found)
    elif not found:
        say("There are no such events.")
    else:
        columns = ("actionId", "eventName", "status", "createdAt", "sender")
        rows = ([each[column] for column in columns] for each in found)
        print_table(("id", "event", "status", "received", "from"), rows, right=("id",))


@event.command("show")
def show_event(context: typer.Context, action_id: ActionId, as_json: Json = False) -> None:
    """One event, with its payload and steps."""
    import json

    from vault_engine.reports.signals import event_status

    vault = open_vault(context)
    found = event_status(vault.ledger, vault.catalog, action_id)
    if as_json:
        print_json(found)
        return
    say(f"Event {action_id}, {found['eventName']}: {found['status']}")
    say(f"Payload: {json.dumps(found['payload'], ensure_ascii=False)}\n")
    rows = ((s["name"], s["status"], s["note"].split("\n")[0]) for s in found["steps"])
    print_table(("step", "status", "note"), rows)
    if found["status"] == "FAILED":
        say(place_of(context).runnable(f"\nOnce it is mended: qvault event retry {action_id}"))


@event.command("retry")
def retry_event(context: typer.Context, action_id: ActionId) -> None:
    """Queue a failed event again. Its steps that succeeded are not repeated."""
    steps = _signals(context).retry_event(_me(), action_id)
    say(f"Event {action_id} is queued again, for {', '.join(steps)}.")


@entity.command("loaded")
def entity_loaded(
    context: typer.Context,
    table: Annotated[str, typer.Argument(metavar="TABLE", help="One of `entities`.")],
    date: Date = None,
) -> None:
    """Record that a table is loaded, as its owner's message would."""
    dates = ", ".join(_signals(context).announce(_me(), table, date))
    say(f"{table} counts as loaded{f' for {dates}' if dates else ''}.")


@client.command("add")
def add_client(
    context: typer.Context,
    name: Name,
    team: Annotated[
        str | None, typer.Option(metavar="NAME", help="Owns its topics. Default: its own name.")
    ] = None,
    role: Annotated[
        str | None, typer.Option("--role", metavar="ROLE", help="viewer or operator: a login.")
    ] = None,
    rate: Annotated[
        str | None, typer.Option(metavar="N/PERIOD", help="Such as 600/m. Default: 1000/s.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Register a client, and print its id and secret once."""
    from vault_engine.app.access import clients

    print_json(clients(open_vault(context)).add(_me(), name, team=team, role=role, rate=rate))
    if sys.stdout.isatty() and not as_json:
        complain("Keep the secret now: only its hash is stored.")


@client.command("revoke")
def revoke_client(context: typer.Context, name: Name) -> None:
    """End a client's access, and that of its tokens, at once."""
    from vault_engine.app.access import clients

    clients(open_vault(context)).revoke(_me(), name)
    say(f"The client {name} is revoked.")


@client.command("list")
def list_clients(context: typer.Context, as_json: Json = False) -> None:
    """The registered clients."""
    from vault_engine.reports import access

    found = access.list_clients(open_vault(context).ledger)
    if as_json:
        print_json(found)
    elif not found:
        say(place_of(context).runnable("There is no client yet. Add one: qvault client add NAME"))
    else:
        columns = ("name", "id", "team", "role", "rate", "revoked_at")
        rows = ([each[column] for column in columns] for each in found)
        print_table((*columns[:-1], "revoked"), rows)
