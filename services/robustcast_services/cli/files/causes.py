"""`robustcast causes`: invariant causal prediction on a table."""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from robustcast.core.icp.settings import SCREENS, TESTS, ICPSettings
from robustcast_services.cli.options import Data, split_names
from robustcast_services.cli.service.common import JsonOption

if TYPE_CHECKING:
    from robustcast.core.icp.result import ICPResult

Names = list[str] | None
_MOST_SETS_SHOWN = 8


def causes(
    data: Data,
    target: Annotated[str, typer.Option(metavar="COL", help="Whose causes to find.")],
    env: Annotated[
        list[str],
        typer.Option(
            metavar="COL[,COL]", help="What tells environments apart; 'file' for one file each."
        ),
    ],
    test: Annotated[str, typer.Option(metavar="NAME", help=f"{', '.join(TESTS)}.")] = "auto",
    alpha: Annotated[float, typer.Option(help="The chance of naming any false cause.")] = 0.05,
    cuts: Annotated[
        str | None,
        typer.Option(
            metavar="V,V|median|none",
            help="Where to split a numeric --env. By default at its median, unless it holds at "
            "most 20 whole numbers, which are labels.",
        ),
    ] = None,
    use: Annotated[
        Names, typer.Option(metavar="A,B", help="The candidates. By default, all other columns.")
    ] = None,
    ignore: Annotated[Names, typer.Option(metavar="A,B", help="Columns to leave out.")] = None,
    always: Annotated[
        Names, typer.Option(metavar="A,B", help="Columns to adjust for in every set.")
    ] = None,
    categorical: Annotated[
        Names, typer.Option(metavar="A,B", help="Columns whose numbers are labels.")
    ] = None,
    screen: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"Keep a few candidates, by {', '.join(SCREENS)}."),
    ] = None,
    missing: Annotated[
        Names, typer.Option(metavar="V,V", help="Values that mean no value, such as -9999.")
    ] = None,
    decimal: Annotated[
        str | None,
        typer.Option(metavar=".|,", help="The decimal mark, where the file does not settle it."),
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="For text that is not Unicode or Western.")
    ] = None,
    sheet: Annotated[
        str | None, typer.Option(metavar="NAME", help="The sheet of a workbook.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the intervals: PNG, SVG or PDF.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Find the direct causes of a column, from how its relations hold across environments."""
    from robustcast.estimators.causes import icp
    from robustcast.tables.read import read_frame
    from robustcast_services.cli.files.causes_table import Roles, choose_cuts, prepare
    from robustcast_services.cli.files.pictures import check_plot_path, save_intervals
    from robustcast_services.cli.output import print_json, print_notes

    ICPSettings(alpha, test, screen=screen)
    if plot:
        check_plot_path(plot)
    roles = Roles(target, *map(split_names, (env, use, ignore, always, categorical)))
    frame = read_frame(
        data,
        missing=split_names(missing),
        decimal=decimal,
        sheet=sheet,
        encoding=encoding,
        file_column="file" if "file" in roles.env else None,
    )
    study = prepare(frame, roles)
    found = icp(
        study.covariates,
        study.target,
        study.environment,
        alpha,
        test,
        always=study.always,
        cuts=choose_cuts(study.environment, cuts),
        screen=screen,
    )
    found = replace(found, notes=(*study.notes, *found.notes))
    if plot:
        save_intervals(found, study.target.name, plot)
    print_notes(found.notes)
    if as_json:
        print_json(found.to_dict())
    else:
        _print_summary(found, study.target.name, len(study.target))


def _print_summary(found: "ICPResult", target: str, rows: int) -> None:
    from robustcast_services.cli.output import cell, console, print_rows

    console.print(cell(found.verdict), style="bold")
    blocks = f" on blocks of {found.block_length:,}" if found.block_length else ""
    console.print(cell(f"Target {target}, {rows:,} rows, {found.test} test{blocks}."))
    if found.undecided:
        console.print(cell(f"Undecided: {', '.join(map(str, found.undecided))}."))
    if found.table is None:
        console.print("The sets were searched, not listed, so there are no p-values or intervals.")
        return
    console.print(
        f"{found.n_accepted:,} of {len(found.table.p_values):,} sets accepted; "
        f"the best has p = {found.best_p_value:.3g}."
    )
    if found.intervals is None or found.p_values is None or found.status == "too_little_data":
        return
    sets = [f"{{{', '.join(map(str, names))}}}" for names in found.minimal_sets or []]
    more = f" and {len(sets) - _MOST_SETS_SHOWN:,} more" if len(sets) > _MOST_SETS_SHOWN else ""
    console.print(cell(f"Smallest invariant sets: {', '.join(sets[:_MOST_SETS_SHOWN])}{more}."))
    console.print()
    maximin = found.maximin or {}
    print_rows(
        ["variable", "cause", "p-value", "effect from", "to", "maximin"],
        (
            [
                str(label),
                "adjusted for" if name is None else "yes" if name in found.causes else "",
                None if name is None else f"{found.p_values[name]:.2g}",
                *_ends(*found.intervals[label]),
                maximin[label],
            ]
            for label, name in found.table.terms.owners.items()
        ),
    )
    console.print(f"\nThe intervals cover every effect with probability {found.coverage:.3g}.")


def _ends(low: float, high: float) -> tuple[float | str, float | str]:
    if low == -high and high in (0, math.inf):
        return "cannot tell" if high else "none found", ""
    return low, high
