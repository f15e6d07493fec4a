"""`reshuffle reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from reshuffle.cli.options import Jobs
from reshuffle.cli.outputs import check_output

EXIT_NOT_CONFIRMED = 3


def run_reproduce(
    output: Annotated[Path, typer.Option("-o", "--output", help="The HTML page to write.")],
    claims: Annotated[
        str | None,
        typer.Option(help="Claims to test, such as quadratic,sparse.", show_default="all"),
    ] = None,
    seed: Annotated[int, typer.Option(help="The seed of the runs.")] = 0,
    jobs: Jobs = None,
) -> None:
    """Test each claim of the paper. If one is not confirmed, the exit status is 3."""
    check_output(output, [])

    from reshuffle.report.findings import ExperimentConfig
    from reshuffle.report.reproduction import CLAIMS, run_experiments, write_findings
    from reshuffle.runtime.figures import import_figure_class

    import_figure_class()  # fail before any computation if Matplotlib is missing
    findings = []
    for finding in run_experiments(
        list(CLAIMS) if claims is None else claims.split(","), ExperimentConfig(seed, jobs)
    ):
        print(f"{finding.title}: {finding.verdict}", flush=True)
        findings.append(finding)
    write_findings(output, findings)
    print(f"Wrote {output}.")
    if not all(finding.confirmed for finding in findings):
        raise typer.Exit(EXIT_NOT_CONFIRMED)
