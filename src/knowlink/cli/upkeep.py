"""The commands that keep an index in order."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import knowlink
from knowlink.cli import display
from knowlink.cli.options import Column, Device, Format, Index, Json, file_option, files

_SHOWN = 5
_ORPHANS_SHOWN = 20

DryRun = Annotated[bool, Option("--dry-run", help="Report, and change nothing.")]

app = typer.Typer()


@app.command(epilog="Example: knowlink update diseases --kb diseases-2027.obo --dry-run")
def update(
    index: Index,
    kb: Annotated[list[str], file_option("The whole new release. Repeatable.")],
    dry_run: DryRun = False,
    force: Annotated[bool, Option("--force", help="Go on even if most entities would be retired.")] = False,
    device: Device = "cpu",
    format: Format = None,
    column: Column = None,
    json: Json = False,
) -> None:
    """Take a new release of the knowledge base. Every label and edit is kept."""
    linker = knowlink.Linker.open(index, device=device)
    made = linker.update(files(kb, format, column, "entities"), dry_run=dry_run, force=force)
    if json:
        return display.as_json(made)
    merged = [f"{old} into {new}" for old, new in made.merged.items()]
    kinds = {"added": made.added, "changed": made.changed, "merged": merged, "retired": made.retired}
    rows = [
        [kind, f"{len(ids):,}", ", ".join(ids[:_SHOWN] + ["..."] * (len(ids) > _SHOWN))] for kind, ids in kinds.items()
    ]
    display.table([*rows, ["unchanged", f"{made.unchanged:,}", ""], ["labels moved", f"{made.moved_labels:,}", ""]])
    if made.orphans:
        display.line(f"\nStored, but without an entity: {display.count(len(made.orphans), 'label')}. --json lists all.")
        shown = (
            [each.entity, f"{each.document}[{each.start}:{each.end}]", each.text]
            for each in made.orphans[:_ORPHANS_SHOWN]
        )
        display.table(shown, "retired entity", "where", "text")
    return display.line("Nothing was changed." if dry_run or not any(kinds.values()) else f"Updated {index}.")


@app.command(epilog="Example: knowlink compact diseases")
def compact(index: Index, json: Json = False) -> None:
    """Merge an index's segments, and erase what has been removed."""
    (linker := knowlink.Linker.open(index)).compact()
    info = linker.info()
    if json:
        return display.as_json(info)
    return display.line(f"Compacted {index}: {display.count(info['segments'], 'segment')}, {info['bytes']:,} bytes.")


@app.command(epilog="Example: knowlink check diseases")
def check(
    index: Index,
    dry_run: DryRun = False,
    encoder: Annotated[
        str | None, Option(metavar="NAME|DIR", help="Where to get the encoder, if the index's copy is damaged.")
    ] = None,
    json: Json = False,
) -> None:
    """Verify every byte of an index, and rebuild what is damaged. The exit status is 1 if damage is left."""
    found = knowlink.check(index, repair=not dry_run, encoder=encoder)
    if json:
        display.as_json(found)
    else:
        for finding in found.damaged:
            display.line(f"{'Rebuilt' if found.rebuilt else 'Damaged'}: {finding}")
        for finding in found.lost:
            display.line(f"Beyond repair: {finding}")
        advice = "restore a copy, or `export` what is left" if found.lost else "check it without --dry-run"
        display.line(f"{index} is sound." if found.is_sound else f"{index} is damaged; {advice}.")
    raise typer.Exit(not found.is_sound)


@app.command(epilog="Example: knowlink export diseases backup")
def export(
    index: Index, out: Annotated[Path, Argument(metavar="OUT", help="A new folder.")], json: Json = False
) -> None:
    """Write all of an index's entities and labels as JSON lines. From those, `index` builds it again."""
    done = knowlink.export(index, out)
    if json:
        display.as_json(done)
    else:
        documents = display.count(done["corpus"] + done["dev"], "document")
        display.line(
            f"Wrote {display.count(done['kb'], 'entity', 'entities')} and {documents}. To build the index again:"
        )
        display.line(done["command"])
    raise typer.Exit(bool(done["lost"]))


@app.command(epilog="Example: knowlink info diseases")
def info(index: Index, json: Json = False) -> None:
    """Show an index's settings and sizes."""
    display.facts(knowlink.Linker.open(index).info(), json)
