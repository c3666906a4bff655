from pathlib import Path

import click

from collector import wording
from collector.cli import reading, terminal
from collector.errors import InquestError
from collector.sources import files


@click.command("verify")
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
def command(paths: tuple[Path, ...]) -> int:
    """Check the schema and the digests of each bundle in an export. Exits 1 if any is altered or damaged.

    A digest shows accidental change. It is no signature: whoever alters a bundle can compute it again.
    """
    sound = faults = 0
    for name, found in reading.with_progress(files.exported, files.find(paths)):
        if isinstance(found, files.Damage):
            fault = f"{found.why}, so what follows cannot be checked"
        elif found.is_later:
            raise InquestError(f"{name} cannot be checked: {found.name} {found.fault}; upgrade Inquest")
        elif found.bundle:
            sound += 1
            continue
        else:
            fault = f"{found.name} {found.fault}"
        faults += 1
        click.echo(terminal.text(f"{name}: {fault}"))
    if faults:
        click.echo(f"Not verified: {wording.plural(faults, 'fault')}, and {wording.plural(sound, 'bundle')} intact.")
        return 1
    click.echo(f"Verified {wording.plural(sound, 'bundle')}: the schema and every digest hold.")
    return 0
